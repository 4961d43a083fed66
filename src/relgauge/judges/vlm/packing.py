"""Packs many prompts into one sequence, so that their shared prefixes are computed once.

The prompts form a prefix tree: the guideline, then each item, then that item's queries. The sequence lists the tree
depth first. A token then attends to an earlier one exactly when it is in the earlier one's subtree, so one number for
each token (where its subtree ends) describes the whole attention mask.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike
from torch import Tensor

from relgauge.judges.vlm.attention import Layout, attention_layout
from relgauge.models.devices import to_device

_ROUND_TOKENS = 16  # a CPU kernel is compiled, and kept in memory, for each distinct shape


@dataclass(frozen=True)
class Branch:
    """One item and its queries, as tokens."""

    item: Sequence[int]
    queries: Sequence[Sequence[int]]
    picture: range = range(0)  # where in `item` the picture's features go
    grid: tuple[int, int] | None = None  # their rows and columns, for a model whose positions have three axes
    source: int = 0  # the caller's number for the item, which survives splitting

    def __len__(self) -> int:
        return len(self.item) + sum(map(len, self.queries))


@dataclass(frozen=True)
class Pack:
    tokens: Tensor  # [tokens]
    positions: Tensor  # [3, tokens]: time, row and column, which are equal for text
    picture_slots: Tensor  # the tokens that pictures' features replace
    answers: Tensor  # each query's last token
    layout: Layout


def pack(prefix: Sequence[int], branches: Sequence[Branch], *, prefix_is_cached: bool, like: Tensor) -> Pack:
    """With `prefix_is_cached` the prefix's tokens are left out, and its keys come from an earlier pass.

    `like` is a weight of the model, for its device and number type.
    """
    total = len(prefix) + sum(map(len, branches))
    tokens, ends = list(prefix), [total] * len(prefix)
    positions = [_text_positions(0, len(prefix))]
    slots: list[int] = []
    answers: list[int] = []
    for branch in branches:
        slots += [len(tokens) + slot for slot in branch.picture]
        ends += [len(tokens) + len(branch)] * len(branch.item)
        tokens += branch.item
        item_positions, after_item = _item_positions(branch, len(prefix))
        positions.append(item_positions)
        for query in branch.queries:
            tokens += query
            ends += [len(tokens)] * len(query)
            positions.append(_text_positions(after_item, len(query)))
            answers.append(len(tokens) - 1)
    first = len(prefix) if prefix_is_cached else 0
    padding = (first - total) % _ROUND_TOKENS if branches else 0  # padding, which no other token attends to
    tokens += [0] * padding
    ends += range(total + 1, total + padding + 1)
    positions.append(_text_positions(0, padding))

    def placed(numbers: ArrayLike) -> Tensor:
        return to_device(np.array(numbers, dtype=np.int64), like.device)

    own = (
        placed(tokens[first:]),
        placed(np.hstack(positions)[:, first:]),
        placed(slots) - first,
        placed(answers) - first,
    )
    return Pack(*own, attention_layout(np.array(ends), first, like))


def group_branches(branches: Iterable[Branch], tokens: int) -> Iterator[list[Branch]]:
    """The branches in order, in groups of about `tokens`. An item with very many queries is read more than once."""
    group: list[Branch] = []
    for branch in branches:
        for part in _split(branch, max(4 * len(branch.item), tokens)):
            group.append(part)
            if sum(map(len, group)) >= tokens:
                yield group
                group = []
    if group:
        yield group


def _split(branch: Branch, tokens: int) -> Iterator[Branch]:
    start = size = 0
    for end, query in enumerate(branch.queries, 1):
        size += len(query)
        if size >= tokens or end == len(branch.queries):
            yield replace(branch, queries=branch.queries[start:end])
            start, size = end, 0


def _text_positions(start: int, count: int) -> np.ndarray:
    return np.tile(np.arange(start, start + count), (3, 1))


def _item_positions(branch: Branch, start: int) -> tuple[np.ndarray, int]:
    """Each token's position, and the next free one. A picture on a grid takes only as many as its longer side."""
    positions = _text_positions(start, len(branch.item))
    if branch.grid is None:
        return positions, start + len(branch.item)
    picture, saved = branch.picture, len(branch.picture) - max(branch.grid)
    positions[:, picture.start : picture.stop] = start + picture.start + np.indices((1, *branch.grid)).reshape(3, -1)
    positions[:, picture.stop :] -= saved
    return positions, start + len(branch.item) - saved
