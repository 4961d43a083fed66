"""Fit the default judge's LoRA adapter: python scripts/default_judge/fit_adapter.py DATA

DATA holds esci/, products/ and home-depot/, and only their train labels are read. Stopped, it resumes.
Run fit_product_head.py afterwards: that head is fitted to the queries that this holds out.
"""

import csv
import re
import sys
import zlib
from itertools import islice
from pathlib import Path
from random import Random

import polars as pl
from synthetic_pairs import Group as TextGroup
from synthetic_pairs import from_labels, from_products

from relgauge.judges.default.models import PRODUCT_MODEL, SHIPPED_ADAPTER
from relgauge.judges.default.tokens import ProductTokenizer
from relgauge.models.weights import locate
from relgauge.training.adapter import Group, fit_adapter, query_groups

# Each set's highest label, the percentage of its queries that are fitted to, and the passes over them.
SETS = {"esci": (4, 80, 3), "products": (4, 80, 2), "home-depot": (3, 50, 1)}
TEMPLATE_GROUPS, EDITED_GROUPS = 4200, 1200
LEARNING_RATE = 1e-3
HARD_CASES = Path(__file__).parents[2] / "benchmarks/hard_cases.psv"


def read_train(data: Path, name: str) -> pl.DataFrame:
    """query, texts (the title first), target from 0 to 1, and whether the adapter is fitted to the query."""
    labels, items = (next((data / name).glob(f"{stem}.*")) for stem in ("train", "items"))
    read = pl.read_csv if labels.suffix == ".csv" else pl.read_parquet
    top, percent, _ = SETS[name]
    rows = read(labels).join(read(items), on="item_id", maintain_order="left")
    return rows.select(
        "query",
        texts=pl.concat_list(pl.exclude("query", "item_id", "label")).list.drop_nulls(),
        target=(pl.col("label") - 1) / (top - 1),
        fitted=pl.Series([zlib.crc32(query.encode()) % 100 < percent for query in rows["query"]]),
    )


def synthetic_groups(labelled: pl.DataFrame, rng: Random) -> list[TextGroup]:
    """None has a query of the hard cases in it, as a query or in a title."""
    with HARD_CASES.open(encoding="utf-8") as file:
        asked = {re.split(r" (?:without|no|not) ", row["query"])[0] for row in csv.DictReader(file, delimiter="|")}
    reserved = re.compile(rf"\b({'|'.join(map(re.escape, asked))})s?\b", re.IGNORECASE)
    best = labelled.filter(pl.col("target") == 1).group_by("query", maintain_order=True)
    sources = {
        TEMPLATE_GROUPS: from_products(rng),
        EDITED_GROUPS: from_labels(best.agg(pl.col("texts").list.first()).rows(), rng),
    }
    return [
        group
        for count, groups in sources.items()
        for group in islice((group for group in groups if not reserved.search(str(group))), count)
    ]


def main(data: Path) -> None:
    rng, tokenizer = Random(0), ProductTokenizer(locate(*PRODUCT_MODEL))
    sets = {name: read_train(data, name).filter("fitted") for name in SETS}
    groups = [
        group
        for source, (name, (_, _, passes)) in enumerate(SETS.items())
        for _ in range(passes)
        for group in query_groups(sets[name].drop("fitted").rows(), tokenizer, rng, source)
    ]
    for query, results in synthetic_groups(pl.concat(sets.values()), rng):
        sequences = tokenizer([(query, [title]) for title, _ in results])
        groups.append(Group(sequences, [(grade - 1) / 4 for _, grade in results], len(SETS)))
    rng.shuffle(groups)
    checkpoint = Path("adapter-checkpoint.pt")
    fit_adapter(groups, SHIPPED_ADAPTER, rate=LEARNING_RATE, checkpoint=checkpoint)
    checkpoint.unlink(missing_ok=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
