"""A pair as a rater sees it. The arm, the rank and the judge's label never get this far."""

from collections.abc import Sequence
from dataclasses import dataclass

import polars as pl

from relgauge.common.errors import InputError
from relgauge.common.text import Fields
from relgauge.images.fetching import Fetcher, is_url
from relgauge.images.previews import preview_rows
from relgauge.report.cards import item_rows

_PIXELS = 900


@dataclass(frozen=True)
class Card:
    query: str
    market: str | None
    fields: Fields
    picture: str | None  # a data: URL, so that no request can name a file or an address
    problem: str | None


class CardLoader:
    def __init__(self, pairs: pl.DataFrame, items: pl.DataFrame, headers: Sequence[str]) -> None:
        self._pairs, self._items, self._headers = pairs, item_rows(items, pairs), headers
        self._places = {pair: place for place, pair in enumerate(pairs["pair"])}
        # Images are fetched one at a time, so only here can a secret header be seen to reach two hosts.
        Fetcher(headers).expect(filter(is_url, self._items["image"].drop_nulls()))
        if not pairs["item_id"].is_in(items["item_id"].implode()).any():
            raise InputError(f"the catalogue has none of the audit's items, such as {pairs['item_id'][0]!r}")

    def card(self, pair: str) -> Card:
        if pair not in self._places:
            raise InputError("that pair is not in this audit")
        place = self._places[pair]
        named, item = self._pairs.row(place, named=True), self._items[place]
        (preview,) = preview_rows(item, size=_PIXELS, headers=self._headers)
        problem = None
        if item["image"][0] and not preview.jpeg:
            problem = "This item's picture could not be loaded. Skip it, unless its text is enough."
        elif not (preview.jpeg or preview.fields):
            problem = "The catalogue has no picture and no text for this item. Skip it."
        return Card(named["query"], named.get("market"), preview.fields, preview.data_url, problem)
