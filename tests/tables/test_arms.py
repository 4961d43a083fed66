import json

import pandas as pd
import polars as pl
import pytest

from relgauge import InputError
from relgauge.tables.arms import read_arm, read_arms, read_pairs

LISTS = [("red shoes", 1, "b"), ("red shoes", 2, "a"), ("hat", 1, "c")]


@pytest.mark.parametrize(
    "content",
    [
        "search_term,position,sku\nred shoes,2,a\nhat,1,c\nred shoes,1,b\n",
        "query,rank,doc_id\nred shoes,0,b\nred shoes,1,a\nhat,0,c\n",
        "query,rank,item_id\nred shoes,1.0,b\nred shoes,2.0,a\nhat,1.0,c\n",
        "query,item_id,score\nred shoes,a,9\nred shoes,b,10\nhat,c,-1\n",
        "query,item_id,distance\nred shoes,a,0.9\nred shoes,b,0.1\nhat,c,0\n",
        "query,item_id,rank,score\nred shoes,a,0,1\nred shoes,b,0,2\nhat,c,0,1\n",
        "query,item_id,rank,score\nred shoes,b,1,0.1\nred shoes,a,2,0.9\nhat,c,1,1\n",
        "query,results\nred shoes,b|a\nhat,c\n",
        "query,item_id\nred shoes,b a\nhat,c\n",
        'query,item_ids\nred shoes,"b, a"\nhat,c\n',
        """query,item_id\nred shoes,"['b', 'a']"\nhat,"[""c""]"\n""",
        'query,doc_ids\nred shoes,"{b,a}"\nhat,{c}\n',
        '{"query": "red shoes", "results": ["b", "a"]}\n{"query": "hat", "results": ["c"]}',
        '{"query": "red shoes", "ids": ["a", "b"], "rank": [2, 1]}\n{"query": "hat", "ids": ["c"], "rank": [1]}',
        '[{"query": "red shoes", "hits": [{"_id": "b"}, {"_id": "a"}]}, {"query": "hat", "hits": [{"_id": "c"}]}]',
        '{"q": "red shoes", "hits": [{"sku": "a", "pos": 2}, {"sku": "b", "pos": 1}]}\n'
        '{"q": "hat", "hits": [{"sku": "c", "pos": 1}]}',
        '{"red shoes": {"a": 1, "b": 2.5}, "hat": {"c": 0}}',
        '{"red shoes": ["b", "a"], "hat": ["c"]}',
    ],
)
def test_layouts(content, save):
    assert read_arm(save(content)).rows() == LISTS


def test_columns_maps_the_other_names(save):
    file = save("Begriff,Platz,Artikel\nred shoes,1,b\nred shoes,2,a\nhat,1,c\n")
    assert read_arm(file, columns=["query=Begriff,rank=platz", "item_id=Artikel"]).rows() == LISTS
    assert read_arm(file, columns={"query": "Begriff", "item_id": "Artikel", "rank": ""}).rows() == LISTS


@pytest.mark.parametrize("line", ["{} Q0 {} {} {} run", "{}\tQ0\t{}\t{}\t{}\trun\r", "  {}  0 {}   {} {} run "])
def test_trec_run(line, save):
    lines = [line.format(*row) for row in [("07", "a#1", 0, "1e-3"), ("7", "a", 0, 1), ("07", "b", 0, 2)]]
    file = save("\n".join(["# BM25, k1 = 0.9", *lines, ""]), "bm25.run")
    assert read_arm(file).rows() == [("07", 1, "b"), ("07", 2, "a#1"), ("7", 1, "a")]


def test_ids_are_text(save):
    ids = ["0001", "1", "30_1", "1e3", "1.0", "NULL", "http://shop.example/a.b?c=1#d", "123456789012345678901"]
    file = save("query,rank,item_id\n" + "".join(f"NA,{rank},{item}\n" for rank, item in enumerate(ids, 1)))
    assert read_arm(file).rows() == [("NA", rank, item) for rank, item in enumerate(ids, 1)]


def test_case_and_market_make_two_queries(save):
    arm = read_arm(save("query,market,rank,item_id\ngift,de,1,a\ngift,NA,1,b\nGift,de,1,c\n"))
    assert arm.rows() == [("gift", "de", 1, "a"), ("gift", "NA", 1, "b"), ("Gift", "de", 1, "c")]


@pytest.mark.parametrize(
    "content",
    [
        "query,rank,item_id\nq,1,7\nnone,,\n",
        "query,rank,item_id\nq,1,7\nnone,0,\n",
        "query,rank,item_id\nq,1,7\nnone,NULL,NULL\n",
        "query,rank,item_id\nq,1.0,7\nnone,,\n",
        "query,item_id,score\nq,7,0.5\nnone,,\n",
        "query,results\nq,[7]\nnone,[]\n",
        '{"query": "q", "results": [7]}\n{"query": "none", "results": []}',
    ],
)
def test_a_search_with_no_results_keeps_a_row(content, save):
    assert read_arm(save(content)).rows() == [("q", 1, "7"), ("none", None, None)]


def test_integer_ids_that_pandas_made_floats():
    frame = pd.DataFrame({"query": ["q", "none"], "rank": [1, None], "item_id": [7, None]})
    assert read_arm(frame).rows() == [("q", 1, "7"), ("none", None, None)]
    with pytest.raises(InputError, match="too large to keep all its digits"):
        read_arm(frame.assign(item_id=[2**60 + 1, None]))


def test_a_skipped_rank_is_an_empty_slot(save, capsys):
    assert read_arm(save("query,rank,item_id\nq,1,a\nq,2,\nq,3,c\n")).rows() == [("q", 1, "a"), ("q", 3, "c")]
    assert "skip a rank" in capsys.readouterr().err


def test_many_lists_for_a_query(save):
    named = read_arm(save("query,request_id,rank,item_id\nq,s1,1,a\nq,s2,1,b\n"))
    assert named.rows() == [("q", "s1", 1, "a"), ("q", "s2", 1, "b")]
    assert read_arm(save("query,results\nq,a|b\nq,b\n")).rows() == [
        ("q", "1", 1, "a"),
        ("q", "1", 2, "b"),
        ("q", "2", 1, "b"),
    ]


def test_one_file_of_several_arms(save):
    file = save("variant,query,rank,item_id\nold,q,1,a\nnew,q,1,b\n")
    assert {name: arm.rows() for name, arm in read_arms(file).items()} == {
        "old": [("q", 1, "a")],
        "new": [("q", 1, "b")],
    }
    with pytest.raises(InputError, match="several arms in 'variant': 'old', 'new'"):
        read_arm(file)


def test_an_item_that_is_found_by_two_passages_counts_once(save):
    file = save("query,item_id,score,passage\nq,a,3,p1\nq,a,2,p2\nq,b,1,p3\n")
    assert read_arm(file, columns=["search_id="]).rows() == [("q", 1, "a"), ("q", 3, "b")]


def test_pairs_keep_an_id_with_a_space_whole(save):
    assert read_pairs(save("query,item_id\nq,red shoe.jpg\nr,hat\n")).rows() == [("q", "red shoe.jpg"), ("r", "hat")]
    assert read_pairs(pl.DataFrame({"query": ["q", "q"], "results": [["a", "b"], ["a"]]})).rows() == [
        ("q", "a"),
        ("q", "b"),
    ]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("query,rank,thing\nq,1,a\n", "no item_id column.*found 'query', 'rank', 'thing'.*--columns item_id=NAME"),
        ("query,rank,sku,doc_id\nq,1,a,b\n", "'sku', 'doc_id' could each be item_id"),
        ("id,query,rank,product\n1,q,1,a\n", "'id', 'product' could each be item_id"),
        ("query,rank,rank,item_id\nq,1,2,a\n", "could each be rank"),
        ("query,item_id\nq,a\nq,b\n", "no rank or score column"),
        ("query,items\nq,a\nq,b\n", "no rank or score column"),
        ("query,rank,item_id,country\nq,1,a,de\nq,1,b,fr\n", "two items at rank 1.*'country'"),
        ("query,item_id,score,user\nq,a,3,ann\nq,b,2,ann\nq,b,9,bo\n", "item 'b' twice, under different 'user'"),
        ("query,rank,item_id\nq,0.93,a\n", "rank 0.93 is not a position"),
        ("query,rank,item_id\n" + "".join(f"q{n // 4},{n + 1},{n}\n" for n in range(12)), "most lists lack their top"),
        ("query,rank,item_id\nq,0,a\nr,1,b\n", "starts at rank 1 and others at 0"),
        ("query,rank,item_id\nq,1,a\nq,,b\n", "row 3: item 'b' has no rank"),
        ("query,item_id,score\n" + "".join(f"q,{n},{n / 10}\n" for n in range(12)), "may be distances"),
        ("1 Q0 a 1 2 run\n1 Q0 b c 2 1 run\n", "line 2: a TREC line has 6 fields"),
        ("1 Q0 a 1 NaN run\n", "item 'a' has no score"),
        (json.dumps({"took": 3, "status": "ok"}), "has no query column"),
    ],
)
def test_a_doubt_names_its_cause(content, cause, save):
    with pytest.raises(InputError, match=cause):
        read_arm(save(content))


@pytest.mark.parametrize(
    ("columns", "cause"), [(["market=contry"], "Did you mean 'country'"), (["country"], "OURS=YOURS")]
)
def test_a_slip_in_columns(columns, cause, save):
    with pytest.raises(InputError, match=cause):
        read_arm(save("query,rank,item_id,country\nq,1,a,de\n"), columns=columns)
