"""A pair as a rater sees it. The arm, the rank and the judge's label are never part of it."""

from dataclasses import dataclass

import polars as pl

from relgauge.common.errors import InputError
from relgauge.report.item_text import ItemText
from relgauge.tables.items import items_for_pairs, text_fields


@dataclass(frozen=True)
class Card:
    query: str
    market: str | None
    text: ItemText
    has_picture: bool


class CardLoader:
    def __init__(self, pairs: pl.DataFrame, items: pl.DataFrame) -> None:
        if not pairs["item_id"].is_in(items["item_id"].implode()).any():
            raise InputError(f"the catalogue has none of the items to label, such as {pairs['item_id'][0]!r}")
        self._pairs, self._items = pairs, items_for_pairs(items, pairs, strict=False)
        self._rows = {pair: row for row, pair in enumerate(pairs["pair"])}
        if not any(column.count() for column in self._items.drop("item_id")):
            raise InputError("raters need each item's text or picture, and the table has neither. Give --items")

    def card(self, pair: str) -> Card:
        row = self._row(pair)
        named, (fields,) = self._pairs.row(row, named=True), text_fields(self._items[row])
        return Card(named["query"], named.get("market"), ItemText.of(fields), bool(self.image(pair)))

    def image(self, pair: str) -> str | None:
        return self._items["image"][self._row(pair)]

    def _row(self, pair: str) -> int:
        if pair not in self._rows:
            raise InputError("that pair is not among those to label")
        return self._rows[pair]
