import json
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import polars as pl
import pytest

from relgauge import InputError
from relgauge.auditing.answers import read_answers
from relgauge.judges.vlm.wording import GUIDELINE
from relgauge.tables.labels import read_labels
from relgauge.web.assignments import HOLD_SECONDS, AssignmentQueue
from relgauge.web.guideline import for_people

PAIRS = pl.DataFrame({"pair": list("abcdef"), "query": "=1+1", "market": "de", "item_id": [f"00{n}" for n in range(6)]})
JOURNAL = Path("answers.jsonl")


def answers():
    return read_answers(SimpleNamespace(folder=Path())).rows()


def test_raters_share_the_queue_and_an_idle_ones_pairs_come_back():
    now = [0]
    desk = AssignmentQueue(Path(), PAIRS, clock=lambda: now[0])
    assert desk.turn("x").hand == ["a", "b"]
    assert desk.turn("y").hand == ["c", "d"]
    assert desk.answer("y", "c", 3).hand == ["d", "e"]
    now[0] += HOLD_SECONDS
    assert desk.answer("y", "d", 3).hand == ["a", "b"]
    assert desk.answer("x", "a", 2).hand == ["e", "f"]  # a late answer still counts
    assert desk.progress().answered == 3


def test_no_one_waits_for_a_pair_that_another_holds():
    desk = AssignmentQueue(Path(), PAIRS, in_sheet="bcdef")
    assert desk.turn("x").hand == desk.turn("y").hand == ["a"]


def test_a_skip_goes_to_other_raters_and_back_on_request():
    desk = AssignmentQueue(Path(), PAIRS.head(2))
    desk.answer("x", "a", None)
    turn = desk.answer("x", "b", None)
    assert (turn.hand, turn.own_skips, turn.progress.skipped) == ([], 2, 2)
    assert desk.answer("y", "a", 4).hand == ["b"]
    assert desk.answer("y", "b", None).hand == []
    assert desk.reopen_skips("x").hand == ["b"]
    assert desk.answer("x", "b", 1).progress.skipped == 0


def test_undo_steps_back_through_a_raters_own_answers_after_a_restart():
    desk = AssignmentQueue(Path(), PAIRS)
    for rater, pair, label in (("x", "a", 1), ("x", "b", None), ("y", "b", 5), ("x", "c", 2)):
        desk.answer(rater, pair, label)
    desk = AssignmentQueue(Path(), PAIRS)
    assert desk.undo("x", desk.turn("x").last["pair"]).last == {"pair": "b", "query": "=1+1", "label": None}
    assert desk.undo("x", "b").hand == ["b", "c"]
    assert answers() == [("a", "x", 1), ("b", "y", 5)]
    assert read_labels("human.csv").rows() == [("=1+1", "de", "000", 1, "x"), ("=1+1", "de", "001", 5, "y")]


def test_answers_from_many_threads_all_land():
    desk = AssignmentQueue(Path(), PAIRS)
    given = [(pair, f"rater {n}", 1 + n % 5) for n in range(8) for pair in "abcdef"]
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda answer: desk.answer(answer[1], answer[0], answer[2]), given))
    assert sorted(answers()) == sorted(given)
    assert read_labels("human.csv").height == len(given)


def test_a_journal_cut_at_any_byte_keeps_every_whole_answer():
    AssignmentQueue(Path(), PAIRS).answer("x", "a", 1)
    first = len(JOURNAL.read_bytes())
    AssignmentQueue(Path(), PAIRS).answer("é", "b", 2)
    whole = JOURNAL.read_bytes()
    for end in range(first, len(whole) - 1, 7):
        JOURNAL.write_bytes(whole[:end])
        AssignmentQueue(Path(), PAIRS).answer("x", "c", 3)
        assert answers() == [("a", "x", 1), ("c", "x", 3)]


def test_the_first_format_opens_and_others_are_refused():
    line = {"format": 1, "pair": "a", "query": "q", "item_id": "1", "rater": "x", "label": 4, "time": "2027-01-04"}
    assert answers() == []
    JOURNAL.write_text(json.dumps(line))
    assert answers() == [("a", "x", 4)]
    for change, message in (({"format": 2}, "newer relgauge"), ({"label": 9}, "line 1 is not an answer")):
        JOURNAL.write_text(json.dumps(line | change))
        with pytest.raises(InputError, match=message):
            answers()


def test_a_human_csv_from_elsewhere_is_never_replaced():
    Path("human.csv").write_text("a vendor's labels")
    desk = AssignmentQueue(Path(), PAIRS)
    assert Path("human.csv").read_text() == "a vendor's labels"
    desk.answer("x", "a", 1)
    desk.answer("x", "b", 1)
    Path("human.csv").write_text("edited")
    desk.answer("x", "c", 1)
    assert [path.read_text() for path in sorted(Path().glob("human-before-*"))] == ["a vendor's labels", "edited"]


@pytest.mark.parametrize(
    "answer",
    [("x", "a", 0), ("x", "a", 6), ("x", "a", 2.0), ("x", "a", True), ("x", "z", 1), (" ", "a", 1), ("x\n", "a", 1)],
)
def test_a_bad_answer_is_refused_and_not_written(answer):
    with pytest.raises(InputError):
        AssignmentQueue(Path(), PAIRS).answer(*answer)
    assert not JOURNAL.exists()


def test_people_get_the_judges_levels_or_the_teams_own_guideline():
    ours = for_people(GUIDELINE).text
    assert [line[:2] for line in ours.splitlines() if line in GUIDELINE] == ["5:", "4:", "3:", "2:", "1:"]
    assert "one digit" not in ours
    assert for_people("Ours").text == "Ours"
