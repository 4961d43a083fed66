"""SigLIP 2, which embeds pictures and queries, in many languages, in one space."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from tokenizers import Tokenizer
from torch import Tensor
from torch.nn import functional

from relgauge.judges.default.encoder import Bucket, Layer, Runner, Weights, encode
from relgauge.judges.default.models import SIDE

_PATCH, _HEADS, _LAYERS, _QUERY_TOKENS = 16, 12, 12, 64
_PATCHES = (SIDE // _PATCH) ** 2


class PhotoModel:
    def __init__(self, folder: Path, runner: Runner) -> None:
        self._runner = runner
        self._weights = weights = Weights(folder, runner)
        self._tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
        self._tokenizer.enable_truncation(_QUERY_TOKENS)
        self._tokenizer.enable_padding(length=_QUERY_TOKENS)  # as in its training: it pools the last position
        self._words = weights.mapped("text_model.embeddings.token_embedding.weight")
        self._word_positions = weights.mapped("text_model.embeddings.position_embedding.weight")
        self._text_layers = _layers(weights, "text_model")
        self._text_norm, self._text_head = (
            weights.norm("text_model.final_layer_norm"),
            weights.linear("text_model.head", exact=True),
        )
        self._patches = weights.linear("vision_model.embeddings.patch_embedding", exact=True)
        self._patch_positions = weights.place(weights.mapped("vision_model.embeddings.position_embedding.weight"))
        self._vision_layers = _layers(weights, "vision_model")
        self._vision_norm, self._pool = weights.norm("vision_model.post_layernorm"), _AttentionPooling(weights)

    def embed_queries(self, queries: Sequence[str]) -> Tensor:
        ids = [encoding.ids for encoding in self._tokenizer.encode_batch_fast([query.lower() for query in queries])]
        return functional.normalize(self._runner.run(self._read, ids, [_QUERY_TOKENS] * len(ids)))

    def embed_pictures(self, pictures: Sequence[Image.Image]) -> Tensor:
        """Each picture must be SIDE by SIDE pixels."""
        return functional.normalize(self._runner.run(self._encode_pictures, pictures, [_PATCHES] * len(pictures)))

    def _read(self, ids: list[list[int]]) -> Tensor:
        tokens = self._weights.place(self._words[torch.tensor(ids)] + self._word_positions).flatten(0, 1)
        last = encode(self._text_layers, tokens, [Bucket(len(ids), _QUERY_TOKENS)], only=slice(-1, None))
        return self._text_head(self._text_norm(last))

    def _encode_pictures(self, pictures: list[Image.Image]) -> Tensor:
        count, across = len(pictures), SIDE // _PATCH
        pixels = torch.from_numpy(np.stack([np.asarray(picture) for picture in pictures]))
        patches = pixels.view(count, across, _PATCH, across, _PATCH, 3).permute(0, 1, 3, 5, 2, 4)
        tokens = self._patches(self._weights.place(patches.reshape(count, _PATCHES, -1) / 127.5 - 1))
        tokens = encode(self._vision_layers, (tokens + self._patch_positions).flatten(0, 1), [Bucket(count, _PATCHES)])
        return self._pool(self._vision_norm(tokens).unflatten(0, (count, _PATCHES)))


class _AttentionPooling:
    """Attention from one learned query, which folds into the keys. Values are projected after mixing."""

    def __init__(self, weights: Weights) -> None:
        head = "vision_model.head"
        to_query, to_key, to_value = weights.mapped(f"{head}.attention.in_proj_weight").chunk(3)
        query_bias, _, value_bias = weights.mapped(f"{head}.attention.in_proj_bias").chunk(3)
        query = (to_query @ weights.mapped(f"{head}.probe").flatten() + query_bias).view(_HEADS, 1, -1)
        probes = (query @ to_key.unflatten(0, (_HEADS, -1)))[:, 0] * query.shape[-1] ** -0.5
        self._probes = weights.place(probes).float()
        self._to_value = weights.place(to_value).float().unflatten(0, (_HEADS, -1))
        self._value_bias = weights.place(value_bias)
        self._mix, self._norm = (
            weights.linear(f"{head}.attention.out_proj", exact=True),
            weights.norm(f"{head}.layernorm"),
        )
        self._widen = weights.linear(f"{head}.mlp.fc1", "tanh", exact=True)
        self._narrow = weights.linear(f"{head}.mlp.fc2", exact=True)

    def __call__(self, tokens: Tensor) -> Tensor:
        # One by one, so that no sum depends on the batch.
        values = [self._attend(picture.float()) for picture in tokens]
        pooled = self._mix(torch.stack(values).to(tokens.dtype) + self._value_bias)
        return pooled.float() + self._narrow(self._widen(self._norm(pooled)))

    def _attend(self, tokens: Tensor) -> Tensor:
        mixed = (self._probes @ tokens.T).softmax(-1) @ tokens
        return (self._to_value @ mixed[..., None]).flatten()


def _layers(weights: Weights, tower: str) -> list[Layer]:
    return [
        Layer(
            heads=_HEADS,
            norm_first=True,
            attention=weights.attention(
                f"{at}.self_attn.q_proj", f"{at}.self_attn.k_proj", f"{at}.self_attn.v_proj", _HEADS
            ),
            attention_output=weights.linear(f"{at}.self_attn.out_proj"),
            attention_norm=weights.norm(f"{at}.layer_norm1"),
            feed_up=weights.linear(f"{at}.mlp.fc1", "tanh"),
            feed_down=weights.linear(f"{at}.mlp.fc2", after_gelu=True),
            feed_norm=weights.norm(f"{at}.layer_norm2"),
        )
        for at in (f"{tower}.encoder.layers.{number}" for number in range(_LAYERS))
    ]
