"""A cross-encoder of the XLM-RoBERTa family: it reads a query and a text together, in many languages."""

import json
from collections.abc import Sequence
from itertools import chain, groupby
from pathlib import Path

import torch
from tokenizers import Tokenizer
from torch import Tensor

from relgauge.judges.default.encoder import Layer, Run, Runner, Weights, encode
from relgauge.judges.overlap import field_texts
from relgauge.judges.protocol import Case

_START, _PAD, _END = 0, 1, 2
_TOKENS, _LATER_FIELD_TOKENS = 160, 40
_CHARACTERS_A_TOKEN = 16  # more than any token holds, so that a huge field is never tokenized whole
_STEP = 4  # a sequence's padding depends on its own length alone, and so its label does not depend on its batch


class PairTokenizer:
    """Text is cut field by field, so that a long description leaves room for the fields after it."""

    def __init__(self, folder: Path) -> None:
        self._tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
        self._tokenizer.no_padding()
        self._tokenizer.no_truncation()
        self._tokenizer.encode_special_tokens = True  # "</s>" in a title is text

    def __call__(self, cases: Sequence[Case]) -> list[list[int]]:
        """One sequence for each query of each case."""
        items = [field_texts(case.fields) for case in cases]
        ids = self._ids({*chain.from_iterable(items), *(query for case in cases for query in case.queries)})
        sequences = []
        for case, (first, *others) in zip(cases, items, strict=True):
            text = [*ids[first], *(token for other in others for token in ids[other][:_LATER_FIELD_TOKENS])][:_TOKENS]
            sequences += [[_START, *ids[query], _END, _END, *text, _END] for query in case.queries]
        return sequences

    def decode(self, ids: list[int]) -> str:
        return self._tokenizer.decode(ids, skip_special_tokens=False)

    def _ids(self, texts: set[str]) -> dict[str, list[int]]:
        cut = [text[: _TOKENS * _CHARACTERS_A_TOKEN] for text in texts]
        encodings = self._tokenizer.encode_batch_fast(cut, add_special_tokens=False)
        return {text: encoding.ids[:_TOKENS] for text, encoding in zip(texts, encodings, strict=True)}


class TextModel:
    def __init__(self, folder: Path, runner: Runner) -> None:
        config = json.loads((folder / "config.json").read_bytes())
        self._runner, self._heads = runner, config["num_attention_heads"]
        self._weights = weights = Weights(folder / "model.safetensors", runner, config["layer_norm_eps"])
        self._words, places, kinds = (
            weights.mapped(f"roberta.embeddings.{table}_embeddings.weight")
            for table in ("word", "position", "token_type")
        )
        self._places = places[_PAD + 1 :] + kinds[0]
        self._norm = weights.norm("roberta.embeddings.LayerNorm")
        self._layers = [self._layer(f"roberta.encoder.layer.{number}") for number in range(config["num_hidden_layers"])]
        self._dense = weights.linear("classifier.dense")
        self._out = [weights.mapped(f"classifier.out_proj.{part}").float() for part in ("weight", "bias")]

    def read(self, sequences: Sequence[list[int]]) -> tuple[Tensor, Tensor]:
        """Each sequence's logit, and the state that it is computed from."""
        order = sorted(range(len(sequences)), key=lambda index: len(sequences[index]))
        ordered = [sequences[index] for index in order]
        hidden = self._runner.run(self._read, ordered, [_padded(ids) for ids in ordered])
        hidden, (weight, bias) = hidden[torch.tensor(order).argsort()], self._out
        return (hidden * weight).sum(-1) + bias, hidden

    def _read(self, sequences: list[list[int]]) -> Tensor:
        runs, parts = [], []
        for length, group in groupby(sequences, _padded):
            ids = torch.tensor([sequence + [_PAD] * (length - len(sequence)) for sequence in group])
            padding = self._weights.place(torch.where(ids == _PAD, -torch.inf, 0.0))
            runs.append(Run(len(ids), length, padding.repeat_interleave(self._heads, 0)[:, None]))
            parts.append((self._words[ids] + self._places[:length]).flatten(0, 1))
        tokens = self._norm(self._weights.place(torch.cat(parts)))
        return self._dense(encode(self._layers, tokens, runs, only=slice(1))).float().tanh()

    def _layer(self, at: str) -> Layer:
        weights, attention = self._weights, f"{at}.attention.self"
        return Layer(
            heads=self._heads,
            norm_first=False,
            attention=weights.attention(f"{attention}.query", f"{attention}.key", f"{attention}.value", self._heads),
            mix=weights.linear(f"{at}.attention.output.dense"),
            attention_norm=weights.norm(f"{at}.attention.output.LayerNorm"),
            widen=weights.linear(f"{at}.intermediate.dense", "none"),
            narrow=weights.linear(f"{at}.output.dense"),
            feed_norm=weights.norm(f"{at}.output.LayerNorm"),
        )


def _padded(ids: list[int]) -> int:
    return -(-len(ids) // _STEP) * _STEP
