"""From people's labels to examples, steps and calibrated probabilities."""

import json

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from tiny_vlms import picture

from relgauge.common.errors import InputError
from relgauge.images.loader import Images
from relgauge.judges.folder import grade_chances, level_chances
from relgauge.tables.labels import Scale, read_labels
from relgauge.training.calibration import fit_temperature
from relgauge.training.examples import (
    Examples,
    check_enough,
    hold_out,
    make_examples,
    read_training_labels,
    split_examples,
    without_held_out,
)
from relgauge.training.vlm.plan import Plan
from relgauge.training.vlm.teacher import practice

ITEMS = pl.DataFrame({"item_id": ["1", "2"], "title": ["Shoe", "Hat"], "description": ["Leather", "Wool"]})


def examples_of(rows, scale="1-5", items=ITEMS):
    return make_examples(read_labels(pl.DataFrame(rows), scale), Scale.parse(scale), items, (), Images())


@pytest.mark.parametrize(
    ("scale", "labels", "target"),
    [
        ("1-4", [1, 2, 2, 4], [0.25, 0.5, 0, 0.25]),
        ("0-1", [0.25], [0.75, 0.25]),
        ("1-10", [10], [0] * 9 + [1]),
        ("0-100", [60], [0, 0, 0.6, 0.4, 0]),
    ],
)
def test_raters_and_scales_become_shares_of_levels(scale, labels, target):
    rows = [{"query": "q", "item_id": "1", "label": label, "rater": f"r{n}"} for n, label in enumerate(labels)]
    np.testing.assert_allclose(examples_of(rows, scale)[0].targets, [target], atol=1e-6)


def test_a_label_keeps_its_item_as_it_was_and_gone_items_are_counted(tmp_path):
    picture(0).save("old.png")
    (tmp_path / "broken.png").write_bytes(b"no picture")
    rows = [
        ("renamed", "1", "Old shoe", None),
        ("as it is", "2", None, None),
        ("deleted", "3", "Scarf", "old.png"),
        ("deleted text", "4", "Sock", None),
        ("gone", "5", None, None),
        ("broken", "1", None, "broken.png"),
    ]
    table = pl.DataFrame(rows, ["query", "item_id", "title", "image"], orient="row").with_columns(label=5)
    examples, left_out = examples_of(table)
    assert {case.queries[0]: (case.fields, case.image is not None) for case in examples.cases(64)} == {
        "renamed": ({"title": ["Old shoe"], "description": ["Leather"]}, False),
        "as it is": ({"title": ["Hat"], "description": ["Wool"]}, False),
        "deleted": ({"title": ["Scarf"]}, True),
        "deleted text": ({"title": ["Sock"]}, False),
    }
    assert left_out.pop("the item is not in the catalogue") == 1
    assert list(left_out.values()) == [1]
    alone = examples_of(table, items=None)[0].table
    assert json.loads(alone.filter(query="renamed")["fields"][0]) == {"title": ["Old shoe"]}


def test_a_column_that_the_catalogue_lacks_cannot_give_the_label_away():
    examples, _ = examples_of([{"query": "q", "item_id": "1", "label": 5, "verdict_in_words": "Perfect"}])
    assert next(examples.cases(None)).fields == {"title": ["Shoe"], "description": ["Leather"]}


def test_labels_that_cannot_teach_are_refused():
    def rows(count, item, labels):
        return [{"query": f"q{n}", "item_id": item, "label": labels[n % len(labels)]} for n in range(count)]

    for table, message in [
        (rows(30, "9", [1, 5]), "not in the catalogue"),
        (rows(5, "1", [1, 5]), "cover 5 pairs"),
        (rows(30, "1", [4]), "same for every pair"),
    ]:
        with pytest.raises(InputError, match=message):
            check_enough(*examples_of(table))


def test_a_grade_set_in_the_explorer_replaces_its_pairs_labels_and_is_never_held_out():
    people = pl.DataFrame(
        {"query": f"q {n}", "item_id": item, "label": 3 * (n % 2)} for n in range(30) for item in "12"
    )
    overrides = people.filter(item_id="2").with_columns(label=3, scale=pl.lit("1-5"), set_in_explorer=True)
    labels, scale = read_training_labels([people, overrides], "0-3", ())
    split = split_examples(lambda rows: make_examples(rows, scale, ITEMS, (), Images()), labels, None, 0)
    assert set(split.held_out.table["item_id"]) == {"1"}
    assert split.training.where(pl.col("item_id") == "2").targets.tolist() == [[0, 0.5, 0.5, 0]] * 30


def test_a_held_out_pair_is_not_trained_on():
    examples, _ = examples_of([{"query": query, "item_id": "1", "label": 5} for query in "abc"])
    training, shared = without_held_out(examples, examples.where(pl.col("query") == "b"))
    assert (training.table["query"].to_list(), shared) == (["a", "c"], {"the pair is also held out": 1})


@given(st.lists(st.integers(1, 300), min_size=2, max_size=40), st.integers(0, 9))
def test_whole_queries_are_held_out(sizes, seed):
    queries = [f"Shoe  {n}" if row % 2 else f"shoe {n}" for n, size in enumerate(sizes) for row in range(size)]
    parts = hold_out(Examples(pl.DataFrame({"query": queries}), None), seed)
    training, held_out = ({query.split()[1] for query in part.table["query"]} for part in parts)
    assert training and held_out and not training & held_out
    assert len(parts[0]) + len(parts[1]) == len(queries)


@given(st.lists(st.integers(1, 30), min_size=1, max_size=20), st.integers(1, 40))
def test_an_epoch_takes_each_pair_once_and_can_start_at_any_step(sizes, pairs_a_step):
    keys = pl.Series(np.repeat(np.arange(len(sizes)), sizes))
    plan = Plan(keys.to_frame("key"), pairs_a_step, 1, 0)
    steps = [np.concatenate(groups).tolist() for groups in plan.shuffled()]
    assert sorted(row for step in steps for row in step) == list(range(len(keys)))
    assert max(map(len, steps)) <= pairs_a_step
    assert all(keys[rows].n_unique() == 1 for groups in plan.shuffled() for rows in groups)
    assert [np.concatenate(groups).tolist() for groups in plan.shuffled(1)] == steps[1:]


@pytest.mark.parametrize("levels", range(2, 11))
def test_any_scale_keeps_its_expected_score_on_five_grades(levels):
    logits = np.random.default_rng(levels).normal(0, 3, (20, levels))
    expected = level_chances(logits) @ np.linspace(1, 5, levels)
    np.testing.assert_allclose(grade_chances(logits) @ np.arange(1, 6), expected, atol=1e-5)


def test_calibration_undoes_overconfidence():
    random = np.random.default_rng(0)
    logits = random.normal(0, 1.5, (4000, 4))
    assert fit_temperature(3 * logits, random.multinomial(1, level_chances(logits))) == pytest.approx(3, rel=0.06)


def test_the_teacher_grades_new_pairs_as_the_labels_would_or_not_at_all():
    random, queries = np.random.default_rng(0), [f"q{number:02}" for number in range(60)]
    pictures, words = (np.eye(5)[np.arange(count) % 5] * 0.2 + random.normal(0, 0.01, (count, 5)) for count in (50, 60))
    pairs = [(item, query) for item in range(50) for query in random.choice(60, 6, replace=False)]

    def taught(labels):
        rows = {"key": [item for item, _ in pairs], "query": [queries[query] for _, query in pairs]}
        table = pl.DataFrame(rows | {"target": np.eye(2, dtype=np.float32)[labels]})
        return practice(Examples(table, None), pictures, queries, words, epochs=2, seed=0)

    table = taught([int(item % 5 == query % 5) for item, query in pairs])
    new = [(item, queries.index(query)) for item, query in table.select("key", "query").rows()]
    assert len(set(new) - set(pairs)) == 1800
    assert table["target"].to_numpy().argmax(axis=1).tolist() == [item % 5 == query % 5 for item, query in new]
    epoch = np.concatenate([rows for step in Plan(table, 64, 1, 0).shuffled() for rows in step])
    assert table[epoch]["epoch"].to_list() == [0] * 900
    assert taught(random.integers(0, 2, len(pairs))).is_empty()


def test_the_teacher_learns_from_a_pictures_other_labels():
    """People mark some pictures down under every query, for a reason that the likeness does not show."""
    random, queries = np.random.default_rng(0), [f"q{number:02}" for number in range(60)]
    kinds = (np.eye(64)[np.arange(count) % 2] * 0.2 + random.normal(0, 0.02, (count, 64)) for count in (50, 60))
    pairs = [(item, query) for item in range(50) for query in random.choice(60, 12, replace=False)]
    labels = [2 * (item % 2 == query % 2) + (item < 25) for item, query in pairs]
    rows = {"key": [item for item, _ in pairs], "query": [queries[query] for _, query in pairs]}
    examples = Examples(pl.DataFrame(rows | {"target": np.eye(4, dtype=np.float32)[labels]}), None)
    table = practice(examples, next(kinds), queries, next(kinds), epochs=1, seed=0)
    truth = [2 * (item % 2 == int(query[1:]) % 2) + (item < 25) for item, query in table.select("key", "query").rows()]
    assert (table["target"].to_numpy().argmax(axis=1) == truth).mean() > 0.9
