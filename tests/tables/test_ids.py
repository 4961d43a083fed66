"""Ids that two tables spell differently."""

import polars as pl
import pytest

from relgauge import InputError
from relgauge.experiment.alignment import refuse_respelled_ids, with_matching_ids
from relgauge.tables.arms import read_arm
from relgauge.tables.items import read_items
from relgauge.tables.labels import read_labels

NAMES = ("the arms", "the labels")
LONG = [987654321987654321 + 7_777_777_777_773_313 * n for n in range(1, 9)]
SHORT = range(410, 418)
DAMAGE = {
    "leading zeros": ([f"00{n}" for n in SHORT], SHORT),
    "zeros, a final .0": ([f"sku-00{n}" for n in SHORT], [f"sku-{n}" for n in SHORT]),
    "letter case": ([f"B0{n}X" for n in SHORT], [f"b0{n}x" for n in SHORT]),
    "rounding": (LONG, [str(n)[:15].ljust(len(str(n)), "0") for n in LONG]),
    "but for rounding": (LONG, [int(float(n)) for n in LONG]),
    "for rounding": ([str(n)[:13] for n in LONG], [round(int(str(n)[:13]), -7) for n in LONG]),
    "prefix 'gid://shop/Product/'": ([f"gid://shop/Product/{n}" for n in SHORT], SHORT),
    "prefix 'D'": ([f"D{n}" for n in SHORT], SHORT),
    "prefix 'shop_'": ([f"shop_a-{n}" for n in SHORT], [f"a-{n}" for n in SHORT]),
    "suffix '.jpg'": ([f"p{n}.jpg" for n in SHORT], [f"p{n}" for n in SHORT]),
    "prefix '/p/' and the suffix '.html'": ([f"/p/{n}.html" for n in SHORT], SHORT),
}


def pairs(*ids):
    return pl.DataFrame({"query": "hat", "item_id": [str(item) for part in ids for item in part]})


@pytest.mark.parametrize("cause", DAMAGE)
def test_respelled_ids_are_refused_with_an_example_even_among_many_that_match(cause):
    intact = [f"ok{n}z" for n in range(40)]
    for ours, theirs in (DAMAGE[cause], DAMAGE[cause][::-1]):
        results, labels = pairs(ours, intact, ["unlabelled"]), pairs(theirs, intact, ["spare"])
        with pytest.raises(InputError, match=rf"8 values of item_id.*{cause}.*such as '.+' and '.+'"):
            refuse_respelled_ids(results, labels, NAMES)
        with pytest.raises(InputError, match=cause):
            read_items(labels.rename({"query": "title"}), results["item_id"])


@pytest.mark.parametrize(
    ("results", "labels"),
    [
        (pairs(["0001", "1"]), pairs(["1", "2"])),
        (pairs(["007"]), pairs(["7"]).with_columns(query=pl.lit("shoe"))),
        (pairs(["red-hat", "red-cap", "red-mug"]), pairs(["hat", "cap", "red-mug"])),
        (pairs(f"new{n}" for n in SHORT), pairs(f"spam{n}" for n in SHORT)),
        (pairs(range(10**18 + 1, 10**18 + 900, 2)), pairs(range(10**18, 10**18 + 900, 2))),
        (pairs(range(0, 3000, 2)), pairs(range(1, 3000, 2))),
    ],
)
def test_ids_that_only_look_alike_are_different_items(results, labels):
    assert refuse_respelled_ids(results, labels, NAMES) is None


def test_query_ids_that_lost_their_zeros_are_refused():
    results, labels = (pl.DataFrame({"query": ids, "item_id": "a"}) for ids in (["051", "100"], ["51", "100"]))
    with pytest.raises(InputError, match=r"query.*'051' and '51'"):
        refuse_respelled_ids(results, labels, NAMES)


def test_a_final_point_zero_is_dropped_only_where_that_makes_tables_match():
    def matched(*tables, **more):
        return [table["item_id"].to_list() for table in with_matching_ids([pairs(ids) for ids in tables], **more)]

    assert matched(["2.0", "3.0"], ["2"], ["2", "3"]) == [["2", "3"], ["2"], ["2", "3"]]
    assert matched(["2"], ["2.0"]) == [["2"], ["2"]]
    assert matched(["2.0"], ["2.0", "2.1"]) == [["2.0"], ["2.0", "2.1"]]
    assert matched(["2.0"], ["2"], ["2.0", "2"]) == [["2.0"], ["2"], ["2.0", "2"]]
    assert matched(["2.0"], ["2"], items=pairs(["2.0", "2"])) == [["2.0"], ["2"]]


def test_a_catalogue_matches_across_a_final_point_zero():
    def titles(ids, wanted):
        return read_items(pl.DataFrame({"id": ids, "title": ["Hat", "Cap"]}), wanted).drop("image").rows()

    assert titles(["2.0", "3.0"], ["2"]) == [("2", "Hat")]
    assert titles(["2", "3"], ["3.0"]) == [("3.0", "Cap")]
    assert titles(["2.0", "2"], ["2"]) == [("2", "Cap")]
    assert titles(["2.0", "2"], ["2.0"]) == [("2.0", "Hat")]


def test_negative_qrels_count_as_zero(save):
    assert read_labels(save("1 0 a 2\n1 0 b -2\n"), "0-2")["label"].to_list() == [2, 0]
    assert read_labels(save("query-id\tcorpus-id\tscore\n1\ta\t-1\n"), "0-2")["label"].to_list() == [0]
    with pytest.raises(InputError, match="mark spam or unjudged items, make them 0"):
        read_labels(save("query,item_id,label\nq,a,2\nq,b,-1\n"), "0-2")


def test_ties_in_trec_evals_order(save):
    file = save("1 Q0 a 1 1.00000001 r\n1 Q0 b 2 1 r\n1 Q0 c 3 0.5 r\n")
    assert read_arm(file)["item_id"].to_list() == ["a", "b", "c"]
    assert read_arm(file, ties="trec_eval").select("rank", "item_id").rows() == [(1, "b"), (2, "a"), (3, "c")]
