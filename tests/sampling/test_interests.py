import polars as pl
import pytest

import relgauge

KNOWN = {
    "food": ["pasta recipes", "chocolate cake recipes", "Suppe kochen", "recette de crêpes", "easy dinner recipes"],
    "clothes": ["summer dress", "red evening dress", "Winterjacke Damen", "chemise en lin", "wedding dress"],
    "cars": ["used car", "electric car prices", "Auto reparieren", "voiture de sport", "family car"],
}
TRUTH = pl.DataFrame(
    [(query, name) for name, queries in KNOWN.items() for query in queries], ["query", "truth"], orient="row"
)


def sampled(**options):
    return relgauge.sample(TRUTH.select("query"), size=300, **options).table.unique("query").join(TRUTH, on="query")


@pytest.mark.parametrize(
    "interests",
    [
        "food, clothes, cars",
        pl.DataFrame(
            {
                "query": ["bread", "soup", "skirt", "coat", "truck", "sedan"],
                "kind": sorted(["food", "clothes", "cars"] * 2, reverse=True),
            }
        ),
    ],
    ids=["names", "examples"],
)
def test_queries_in_any_language_find_their_interest(interests):
    found = sampled(interests=interests)
    assert found.height == 15
    assert (found["interest"] == found["truth"]).all()


def test_topics_are_named_by_their_key_words():
    topics = dict(sampled(topics=3).select("truth", "interest").unique().iter_rows())
    assert [topics[name].split()[1] for name in KNOWN] == ["recipes", "dress", "car"]
