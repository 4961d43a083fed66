"""A model with its prompt. It tokenizes items and queries, and runs them packed. Scoring and training share it."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from relgauge.common.text import Fields
from relgauge.judges.vlm.attention import KeyValues
from relgauge.judges.vlm.decoder import decode
from relgauge.judges.vlm.families import Family
from relgauge.judges.vlm.packing import Branch, pack
from relgauge.judges.vlm.prompt import Prompt, answer_tokens
from relgauge.judges.vlm.wording import Wording


class Reader:
    def __init__(self, family: Family, tokenizer: Any, wording: Wording) -> None:
        self.family, self.tokenizer = family, tokenizer
        self.prompt = Prompt(tokenizer, wording)
        self.prefix = self.prompt.tokens(family.opening + self.prompt.guideline)
        self._answer_lead, self.answer_ids = answer_tokens(self.prompt, wording.answers, family.answer_lead)
        self._marks = [self.prompt.tokens(mark) for mark in family.picture_marks]
        self.head = family.model.get_output_embeddings().weight[self.answer_ids].detach().float()

    def query_tokens(self, query: str) -> list[int] | None:
        text = self.prompt.query(query)
        return None if text is None else self.prompt.tokens(text + self.family.closing) + self._answer_lead

    def branch(
        self, fields: Fields, grid: tuple[int, int] | None, queries: Sequence[Sequence[int]], source: int = 0
    ) -> Branch:
        """`grid` is the rows and columns of the picture's tokens, if the item has a picture."""
        text = self.prompt.tokens(self.prompt.item(fields))
        if grid is None:
            return Branch(text, queries, source=source)
        (before, slot, after), count = self._marks, grid[0] * grid[1]
        picture = range(len(before), len(before) + count)
        on_grid = grid if self.family.positions_on_grid else None
        return Branch(before + slot * count + after + text, queries, picture, on_grid, source)

    def prefix_cache(self) -> list[KeyValues]:
        """The guideline's keys and values, which stay valid until the weights change."""
        key_values: list[KeyValues] = []
        alone = pack(self.prefix, [], prefix_is_cached=False, like=self.family.language.norm.weight)
        decode(self.family.language, alone, None, cache_out=key_values)
        return key_values

    def states(
        self,
        branches: Sequence[Branch],
        features: Sequence[Tensor],
        prefix: Sequence[KeyValues] | None = None,
        *,
        recompute: bool = False,
    ) -> Tensor:
        """Each query's final hidden state. Times `head`, it gives the logits. `features` has one entry a picture."""
        packed = pack(self.prefix, branches, prefix_is_cached=prefix is not None, like=self.family.language.norm.weight)
        joined = torch.cat(list(features), dim=1) if features else None
        return decode(self.family.language, packed, joined, prefix, recompute=recompute).float()
