"""A query's interest: the nearest of some names, what labelled queries suggest, or a topic found in the queries."""

import os
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl
from numpy.typing import NDArray

from relgauge.common import options
from relgauge.common.errors import InputError
from relgauge.stats.arrays import Indices
from relgauge.tables.queries import read_segments
from relgauge.tables.shapes import listed
from relgauge.tables.source import Source, name_of

INTERESTS_HELP = "sort queries into interests: their names, with commas between, or a table of query and interest"
TOPICS_HELP = "find this many topics in the queries, and use them as interests"
_MAX_INTERESTS = 200
_KEY_WORDS = 3

Vectors = NDArray[np.float32]


@dataclass(frozen=True)
class Interests:
    """One of the three is given."""

    names: Sequence[str] = ()
    examples: pl.DataFrame | None = None  # query, interest
    topics: int = 0

    @classmethod
    def choose(
        cls, interests: Source | list[str] | None, topics: int | None, columns: Sequence[str]
    ) -> Interests | None:
        options.not_both(interests=interests, topics=topics)
        if interests is None:
            return None if topics is None else cls(topics=options.whole(topics, "--topics", 2, _MAX_INTERESTS))
        if isinstance(interests, str) and "," in interests and not os.path.exists(interests):  # noqa: PTH110
            interests = interests.split(",")
        if not isinstance(interests, list | tuple):
            return cls(examples=_read_examples(interests, columns))
        names = list(dict.fromkeys(filter(None, map(str.strip, interests))))
        if not 2 <= len(names) <= _MAX_INTERESTS:
            raise InputError(f"--interests takes 2 to {_MAX_INTERESTS} names, with commas between")
        return cls(names=names)

    def of(self, queries: pl.Series, seed: int) -> pl.Series:
        from relgauge.sampling.embedding import Embedder

        embed, distinct = Embedder(), queries.unique().sort()
        vectors = embed(distinct.to_list())
        if self.examples is not None:
            known = distinct.replace_strict(*self.examples, default=None)
            found = known.fill_null(
                _like_examples(vectors, embed(self.examples["query"].to_list()), self.examples["interest"])
            )
        elif self.names:
            found = pl.Series(self.names).gather(_nearest(vectors, embed(self.names)))
        else:
            found = _topics(distinct, vectors, self.topics, seed)
        return queries.replace_strict(distinct, found).alias("interest")


def _read_examples(source: Source, columns: Sequence[str]) -> pl.DataFrame:
    table = read_segments(source, columns=columns).drop("market", strict=False)
    if "interest" not in table.columns and table.width != 2:
        raise InputError(f"{name_of(source)} needs the columns query and interest; found {listed(table.columns)}")
    examples = table.select("query", interest="interest" if "interest" in table.columns else pl.last()).drop_nulls()
    if not 2 <= examples["interest"].n_unique() <= _MAX_INTERESTS:
        raise InputError(f"{name_of(source)} must name 2 to {_MAX_INTERESTS} interests")
    return examples.unique("query", keep="first").sort("query")


def _nearest(vectors: Vectors, names: Vectors) -> Indices:
    return (vectors @ names.T).argmax(axis=1)


def _like_examples(vectors: Vectors, examples: Vectors, interests: pl.Series) -> pl.Series:
    from sklearn.linear_model import LogisticRegression

    model = LogisticRegression(alpha=1 / 30, class_weight="balanced", max_iter=500).fit(examples, interests.to_list())
    return pl.Series(model.predict(vectors).tolist())


def _topics(queries: pl.Series, vectors: Vectors, topics: int, seed: int) -> pl.Series:
    """Clusters, named by the words that are common in each and rare in the others."""
    from sklearn.cluster import KMeans

    clusters = min(topics, len(np.unique(vectors, axis=0)))
    topic = pl.Series("topic", KMeans(clusters, n_init=3, random_state=seed % 2**32).fit_predict(vectors))
    words = pl.DataFrame([topic, queries.str.to_lowercase().str.extract_all(r"\w{2,}").alias("word")])
    counts = words.explode("word").drop_nulls().group_by("topic", "word").len()
    weight = pl.col("len") * (1 + pl.sum("len") / clusters / pl.sum("len").over("word")).log()
    best = counts.with_columns(weight=weight).sort("weight", "word", descending=[True, False])
    named = dict(best.group_by("topic").agg(pl.col("word").head(_KEY_WORDS).str.join(" ")).iter_rows())
    return pl.Series([f"{number + 1}: {named.get(number, 'no words')}" for number in range(clusters)]).gather(topic)
