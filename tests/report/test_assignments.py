import json
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import polars as pl
import pytest

from relgauge import InputError
from relgauge.auditing.answers import AnswerFiles, AnswerLog, read_answers
from relgauge.tables.labels import GRADES, Scale, read_labels, read_labels_and_scale
from relgauge.web.assignments import HOLD_SECONDS, AssignmentQueue, NameInUse, Overlap, Rater

PAIRS = pl.DataFrame({"pair": list("abcdef"), "query": "=1+1", "market": "de", "item_id": [f"00{n}" for n in range(6)]})
JOURNAL = Path("answers.jsonl")
X, Y = Rater("x", "laptop"), Rater("y", "phone")


def new_queue(pairs=PAIRS, scale=GRADES, **options):
    return AssignmentQueue(AnswerLog(AnswerFiles.of_audit(Path()), scale), pairs, **options)


def answers():
    return read_answers(SimpleNamespace(folder=Path())).rows()


def test_raters_share_the_queue_and_an_idle_ones_pairs_come_back():
    now = [0]
    queue = new_queue(clock=lambda: now[0])
    assert queue.join(X).next_pairs == ["a", "b"]
    assert queue.join(Y).next_pairs == ["c", "d"]
    assert queue.answer(Y, "c", 3).next_pairs == ["d", "e"]
    now[0] += HOLD_SECONDS
    assert queue.answer(Y, "d", 3).next_pairs == ["a", "b"]
    assert queue.answer(X, "a", 2).next_pairs == ["e", "f"]  # a late answer still counts
    assert queue.progress().answered == 3


def test_no_one_waits_for_a_pair_that_another_holds():
    queue = new_queue(in_sheet="bcdef")
    assert queue.join(X).next_pairs == queue.join(Y).next_pairs == ["a"]


def test_a_skip_goes_to_other_raters_and_back_on_request():
    queue = new_queue(PAIRS.head(2))
    queue.answer(X, "a", None)
    state = queue.answer(X, "b", None)
    assert (state.next_pairs, state.own_skips, state.progress.skipped) == ([], 2, 2)
    assert queue.answer(Y, "a", 4).next_pairs == ["b"]
    assert queue.answer(Y, "b", None).next_pairs == []
    assert queue.reopen_skips(X).next_pairs == ["b"]
    assert queue.answer(X, "b", 1).progress.skipped == 0


def test_undo_steps_back_through_a_raters_own_answers_after_a_restart():
    queue = new_queue()
    for rater, pair, label in ((X, "a", 1), (X, "b", None), (Y, "b", 5), (X, "c", 2)):
        queue.answer(rater, pair, label)
    queue = new_queue()
    assert queue.undo(X, queue.join(X).last["pair"]).last == {"pair": "b", "query": "=1+1", "label": None}
    assert queue.undo(X, "b").next_pairs == ["b", "c"]
    assert answers() == [("a", "x", 1), ("b", "y", 5)]
    assert read_labels("human.csv").rows() == [("=1+1", "de", "000", 1, "x"), ("=1+1", "de", "001", 5, "y")]


def test_answers_from_many_threads_all_land():
    queue = new_queue()
    given = [(pair, f"rater {n}", 1 + n % 5) for n in range(8) for pair in "abcdef"]
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda answer: queue.answer(Rater(answer[1], ""), answer[0], answer[2]), given))
    assert sorted(answers()) == sorted(given)
    assert read_labels("human.csv").height == len(given)


def test_a_journal_cut_at_any_byte_keeps_every_whole_answer():
    new_queue().answer(X, "a", 1)
    first = len(JOURNAL.read_bytes())
    new_queue().answer(Rater("é", ""), "b", 2)
    whole = JOURNAL.read_bytes()
    for end in range(first, len(whole) - 1, 7):
        JOURNAL.write_bytes(whole[:end])
        new_queue().answer(X, "c", 3)
        assert answers() == [("a", "x", 1), ("c", "x", 3)]


def test_the_first_format_opens_and_others_are_refused():
    line = {"format": 1, "pair": "a", "query": "q", "item_id": "1", "rater": "x", "label": 4, "time": "2027-01-04"}
    assert answers() == []
    JOURNAL.write_text(json.dumps(line))
    assert answers() == [("a", "x", 4)]
    for change, message in (({"format": 3}, "newer relgauge"), ({"label": 9}, "line 1 is not an answer")):
        JOURNAL.write_text(json.dumps(line | change))
        with pytest.raises(InputError, match=message):
            answers()


def test_a_human_csv_from_elsewhere_is_never_replaced():
    Path("human.csv").write_text("a vendor's labels")
    queue = new_queue()
    assert Path("human.csv").read_text() == "a vendor's labels"
    queue.answer(X, "a", 1)
    queue.answer(X, "b", 1)
    Path("human.csv").write_text("edited")
    queue.answer(X, "c", 1)
    assert [path.read_text() for path in sorted(Path().glob("human-before-*"))] == ["a vendor's labels", "edited"]


@pytest.mark.parametrize(
    "answer",
    [("x", "a", 0), ("x", "a", 6), ("x", "a", 2.0), ("x", "a", True), ("x", "z", 1), (" ", "a", 1), ("x\n", "a", 1)],
)
def test_a_bad_answer_is_refused_and_not_written(answer):
    with pytest.raises(InputError):
        new_queue().answer(Rater(answer[0], ""), *answer[1:])
    assert not JOURNAL.exists()


def test_a_name_belongs_to_one_browser_until_its_owner_moves_it():
    new_queue().answer(Rater("Sam", "laptop"), "a", 5)
    queue, other = new_queue(), Rater("sam", "phone")
    with pytest.raises(NameInUse) as refused:
        queue.answer(other, "a", 1)
    assert refused.value.details == {"name": "Sam", "answers": 1, "suggestion": "Sam (2)"}
    assert queue.join(other, take_over=True).rater == "Sam"
    with pytest.raises(NameInUse):
        queue.undo(Rater("Sam", "laptop"), "a")
    assert answers() == [("a", "Sam", 5)]


def test_overlap_sends_a_share_of_the_pairs_to_a_second_rater_and_measures_agreement():
    queue, given = new_queue(scale=Scale(0, 3), overlap=Overlap(0.5)), {}
    for rater, labels in ((X, dict.fromkeys("abdf", 0) | {"c": 3, "e": 1}), (Y, {"a": 0, "c": 2, "e": 3})):
        while pairs := queue.join(rater).next_pairs:
            given.setdefault(rater.name, []).append(pairs[0])
            queue.answer(rater, pairs[0], labels[pairs[0]])
        assert queue.progress().awaiting_overlap == (3 if rater is X else 0)
    assert given == {"x": list("abcdef"), "y": list("ace")}
    found = queue.agreement()
    assert (found.pairs, found.accuracy, found.within_one) == pytest.approx((3, 1 / 3, 2 / 3))
    # One minus the mean squared difference within pairs (5/3), over that between any two labels (19/6).
    assert found.qwk == pytest.approx(1 - (5 / 3) / (19 / 6))
    assert [rater.mean_difference for rater in found.raters] == pytest.approx([-1 / 3, 1 / 3])


@pytest.mark.parametrize(
    ("scale", "label", "grade"),
    [("0-3", 3, 5), ("0-1", 0, 1), ("-2..2", 0, 3), ("1-4", 2, 7 / 3), ("bad,ok,good", 2, 3)],
)
def test_the_journal_and_its_table_carry_their_scale(scale, label, grade):
    new_queue(scale=Scale.parse(scale)).answer(X, "a", label)
    assert answers() == [("a", "x", pytest.approx(grade))]
    labels, found = read_labels_and_scale("human.csv")
    assert (labels["label"].to_list(), found) == ([label], Scale.parse(scale))
