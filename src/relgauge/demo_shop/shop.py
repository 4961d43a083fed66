"""A catalogue, a query log, and two rankers. The second slips sponsored bags into searches for footwear."""

import io
from itertools import product
from pathlib import Path

import numpy as np
import polars as pl

from relgauge.common.files import replacing
from relgauge.demo_shop.drawings import draw
from relgauge.tables.write import write_table

K = 10
DEPARTMENTS = {
    "Clothing": ("t-shirt", "dress", "trousers"),
    "Footwear": ("sneakers", "boots", "high heels"),
    "Bags": ("handbag", "backpack", "suitcase"),
    "Home": ("mug", "lamp", "sofa"),
}
HARMED = "Footwear"
_COLOURS = {
    "red": "#d22f2f",
    "blue": "#2563c9",
    "green": "#2f9147",
    "yellow": "#f2c21b",
    "pink": "#f27fb0",
    "black": "#35353d",
}
_PATTERNS = "plain", "striped", "polka dot"
_MATCHES = {"kind": 4.0, "department": 1.0, "colour": 1.5, "pattern": 1.5}  # what each adds to a ranker's score
_SPONSORED_RANKS = [0, 2, 3]


def write_shop(folder: Path) -> None:
    """Write the files that are missing. Those that are there may have been edited, so they stay."""
    rng = np.random.default_rng(0)
    kinds = [(department, kind) for department, members in DEPARTMENTS.items() for kind in members]
    names = ["department", "kind", "colour", "pattern"]
    items = pl.DataFrame([(*kind, *look) for kind, *look in product(kinds, _COLOURS, _PATTERNS)], names, orient="row")
    items = items.with_columns(item_id=pl.format("sku-{}", pl.int_range(pl.len()) + 100))
    looks = [(None, None), *product(_COLOURS, [None]), *product([None], _PATTERNS[1:])]
    queries = pl.DataFrame([(*kind, *look) for kind, look in product(kinds, looks)], names, orient="row")
    queries = queries.with_columns(query=pl.concat_str("colour", "pattern", "kind", separator=" ", ignore_nulls=True))

    for item in items.iter_rows(named=True):
        if not (path := folder / "images" / f"{item['item_id']}.jpg").exists():
            jpeg = io.BytesIO()  # saving to a file, Pillow does not notice that a full disk cut it short
            draw(item["kind"], _COLOURS[item["colour"]], item["pattern"]).save(jpeg, "JPEG", quality=90)
            with replacing(path) as draft:
                draft.write_bytes(jpeg.getvalue())
    title = pl.concat_str("colour", "pattern", "kind", separator=" ").str.to_titlecase()
    counts = 3000 // (rng.permutation(queries.height) + 8)
    tables = _arms(items, queries, rng) | {
        "items": items.select("item_id", title=title, image=pl.format("images/{}.jpg", "item_id")),
        "log": queries.select("query", count=counts),
        "segments": queries.select("query", "department"),
    }
    for name, table in tables.items():
        if not (path := folder / f"{name}.csv").exists():
            write_table(table, path)


def _arms(items: pl.DataFrame, queries: pl.DataFrame, rng: np.random.Generator) -> dict[str, pl.DataFrame]:
    ids, bags = items["item_id"].to_numpy(), np.flatnonzero(items["department"] == "Bags")
    rows: dict[str, list[tuple[str, int, str]]] = {"control": [], "treatment": []}
    for query in queries.iter_rows(named=True):
        fit = sum(worth * items[name].eq_missing(query[name]).to_numpy() for name, worth in _MATCHES.items())
        noise = rng.normal(0, 0.8, items.height)
        control, treatment = (np.argsort(-fit - share * noise)[:K] for share in (1, 0.8))
        if query["department"] == HARMED:
            treatment[_SPONSORED_RANKS] = rng.choice(np.setdiff1d(bags, treatment), len(_SPONSORED_RANKS), False)
        for arm, found in zip(rows, (control, treatment), strict=True):
            rows[arm] += [(query["query"], rank, item) for rank, item in enumerate(ids[found], 1)]
    return {arm: pl.DataFrame(found, ["query", "rank", "item_id"], orient="row") for arm, found in rows.items()}
