"""A trained judge's labels, on calibrated probabilities whose truth is known."""

import numpy as np
import polars as pl
import pytest

import relgauge
from relgauge.judges.folder import grade_chances
from relgauge.judges.protocol import JudgeSpec
from relgauge.judges.stretch import Stretch, nearest_level
from relgauge.stats.agreement import qwk
from relgauge.stats.ordinal import level_shares


def world(cuts, pairs=20_000):
    rng = np.random.default_rng(0)
    chances = level_shares(1.5 * rng.normal(size=pairs), np.array(cuts))
    human = (rng.random((pairs, 1)) > chances.cumsum(axis=1)[:, :-1]).sum(axis=1)
    return chances, chances @ np.linspace(1, 5, len(cuts) + 1), human


@pytest.mark.parametrize("cuts", [[1.5], [-3, -1.5, -0.5], [0, 2, 3.5], [-2, -1, 1, 2], np.linspace(-3, 3, 9)])
def test_stretched_levels_agree_with_people_more_than_the_nearest_or_likeliest(cuts):
    chances, scores, human = world(cuts)
    others = nearest_level(scores, chances.shape[1]), chances.argmax(axis=1)
    assert qwk(human, Stretch.of(chances).level(scores)) > max(qwk(human, levels) for levels in others)


@pytest.mark.parametrize(("levels", "grades"), [(2, [1, 5]), (3, [1, 3, 5]), (4, [1, 2, 4, 5]), (7, [1, 2, 3, 4, 5])])
def test_a_label_stands_for_a_level(levels, grades):
    labels = Stretch(levels, 3, 1.3).label(np.linspace(1, 5, 101))
    assert np.unique(labels).tolist() == grades and (np.diff(labels) >= 0).all()


def test_a_sure_judge_is_not_stretched_and_a_blind_one_keeps_one_label():
    assert Stretch.of(np.eye(5)).factor == pytest.approx(1)
    blind = Stretch.of(np.full((9, 5), 0.2))
    assert blind.label(np.array([2.99, 3, 3.01])).tolist() == [3, 3, 3]


@pytest.mark.parametrize("cuts", [[0, 3.5], [0, 2, 3.5], [0, 2, 30], np.linspace(-1, 3, 6), np.linspace(-1, 3, 8)])
def test_a_table_of_its_labels_is_validated_as_the_judge_is(cuts):
    chances, scores, human = world(cuts, 300)
    stretch, grades = Stretch.of(chances), grade_chances(np.log(chances))

    class Known:
        batch_pairs = 100

        def grade(self, cases):
            return grades[[int(case.fields["title"][0]) for case in cases]]

    ids = [str(number) for number in range(300)]
    pairs = pl.DataFrame({"query": [f"hat of size {n // 40}" for n in range(300)], "item_id": ids, "label": human})
    items, spec = pl.DataFrame({"item_id": ids, "title": ids}), JudgeSpec("known", {}, Known, stretch=stretch)
    relgauge.label(pairs, items=items, judge=spec, out="judged.csv")
    table, judge = relgauge.validate(pairs, judged="judged.csv", judge=spec, items=items, scale=f"0-{len(cuts)}").judges
    assert table.confusion == judge.confusion
    assert table.qwk == pytest.approx(qwk(human, stretch.level(scores)))
