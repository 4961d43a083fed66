"""A cross-encoder of the BERT or XLM-RoBERTa family: it reads a query and a text together."""

from collections.abc import Sequence
from itertools import groupby

import torch
from torch import Tensor

from relgauge.judges.default.encoder import Bucket, Layer, Runner, Weights, encode
from relgauge.judges.default.tokens import Tokens

_STEP = 4  # a sequence's padding depends on its own length alone, and so its label does not depend on its batch
# The weights' prefix, the first position's row, and the two last layers.
_FAMILIES = {
    "bert": ("bert", 0, "bert.pooler.dense", "classifier"),
    "xlm-roberta": ("roberta", 2, "classifier.dense", "classifier.out_proj"),
}


class TextModel:
    def __init__(self, weights: Weights, runner: Runner) -> None:
        config = weights.config
        body, first_place, dense, out = _FAMILIES[config["model_type"]]
        self._weights, self._runner, self._heads = weights, runner, config["num_attention_heads"]
        self._words, places, self._sides = (
            weights.mapped(f"{body}.embeddings.{name}_embeddings.weight") for name in ("word", "position", "token_type")
        )
        self._positions = places[first_place:]
        self._norm = weights.norm(f"{body}.embeddings.LayerNorm")
        self._layers = [self._layer(f"{body}.encoder.layer.{number}") for number in range(config["num_hidden_layers"])]
        self._dense = weights.linear(dense, exact=True)
        self._out = [weights.mapped(f"{out}.{part}").float() for part in ("weight", "bias")]

    def read(self, sequences: Sequence[Tokens]) -> tuple[Tensor, Tensor]:
        """Each sequence's logit, and the state that it is computed from."""
        order = sorted(range(len(sequences)), key=lambda index: len(sequences[index].ids))
        ordered = [sequences[index] for index in order]
        states = self._runner.run(self.states, ordered, [_padded(tokens) for tokens in ordered])
        states = states[torch.tensor(order).argsort()]
        return self.logits(states), states

    def logits(self, states: Tensor) -> Tensor:
        weight, bias = (part.to(states.device) for part in self._out)
        return (states * weight).sum(-1) + bias

    def states(self, sequences: list[Tokens]) -> Tensor:
        """The pooled states, in one pass on this thread. It is quickest when the sequences are sorted by length."""
        buckets, parts = [], []
        for length, members in groupby(sequences, _padded):
            group, places = list(members), torch.arange(length)
            ids = torch.tensor([tokens.ids + [0] * (length - len(tokens.ids)) for tokens in group])
            starts, ends = torch.tensor([(tokens.text_start, len(tokens.ids)) for tokens in group]).T[..., None]
            padding = self._weights.place(torch.where(places < ends, 0.0, -torch.inf))
            buckets.append(Bucket(len(ids), length, padding.repeat_interleave(self._heads, 0)[:, None]))
            sides = self._sides[(places >= starts) * (len(self._sides) - 1)]
            parts.append((self._words[ids] + self._positions[:length] + sides).flatten(0, 1))
        states = self._norm(self._weights.place(torch.cat(parts)))
        return self._dense(encode(self._layers, states, buckets, only=slice(1))).float().tanh()

    def _layer(self, at: str) -> Layer:
        weights, attention = self._weights, f"{at}.attention.self"
        return Layer(
            heads=self._heads,
            norm_first=False,
            attention=weights.attention(f"{attention}.query", f"{attention}.key", f"{attention}.value", self._heads),
            attention_output=weights.linear(f"{at}.attention.output.dense"),
            attention_norm=weights.norm(f"{at}.attention.output.LayerNorm"),
            feed_up=weights.linear(f"{at}.intermediate.dense", "none"),
            feed_down=weights.linear(f"{at}.output.dense", after_gelu=True),
            feed_norm=weights.norm(f"{at}.output.LayerNorm"),
        )


def _padded(tokens: Tokens) -> int:
    return -(-len(tokens.ids) // _STEP) * _STEP
