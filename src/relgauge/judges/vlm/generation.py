"""Greedy text generation with a key-value cache, for the one-sentence reasons."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from torch import Tensor

from relgauge.judges.vlm.attention import KeyValues, attention_layout
from relgauge.judges.vlm.decoder import decode
from relgauge.judges.vlm.packing import Branch, pack
from relgauge.judges.vlm.reader import Reader

MAX_NEW_TOKENS = 60


def generate(reader: Reader, branch: Branch, features: Tensor | None, prefix: Sequence[KeyValues]) -> str:
    """The model's reply to a branch that has one query. `prefix` is the guideline's key-value cache."""
    language, output_layer = reader.family.language, reader.family.model.get_output_embeddings()
    end_of_turn = reader.prompt.tokens(reader.family.closing)[0]
    step = pack(reader.prefix, [branch], prefix_is_cached=True, like=language.norm.weight)
    length, reply = len(reader.prefix) + len(branch), list[int]()
    while len(reply) < MAX_NEW_TOKENS:
        cache: list[KeyValues] = []
        token = output_layer(decode(language, step, features, prefix, cache_out=cache)).argmax(-1)
        if int(token) == end_of_turn:
            break
        reply.append(int(token))
        prefix, features = [(keys[:, :length], values[:, :length]) for keys, values in cache], None  # without padding
        step = replace(
            step,
            tokens=token,
            positions=step.positions[:, step.answers] + 1,
            answers=step.answers * 0,
            layout=attention_layout(np.full(length + 1, length + 1), length, language.norm.weight),
        )
        length += 1
    return reader.tokenizer.decode(reply, skip_special_tokens=True)
