import json
from pathlib import Path

import ir_measures
import polars as pl
import pytest

import relgauge
from relgauge import InputError
from relgauge.cli import main
from relgauge.tables.labels import read_labels
from relgauge.tables.logs import read_log
from relgauge.tables.queries import read_queries

QUERIES = ["#1 red shoes", "=hat", '27" tv']
LABELS = pl.DataFrame({"query": QUERIES * 2, "item_id": ["007"] * 3 + ["b"] * 3, "label": [5, 4, 1, 2, 3, 5]})
ARM = LABELS.select("query", "item_id", rank=pl.Series([1, 1, 1, 2, 2, 2]))


def test_trec_files_give_another_evaluator_our_figure():
    relgauge.export("labels", LABELS, to="trec", out="qrels", out_scale="1-5")
    relgauge.export("arm", ARM, to="trec", out="my arm.run")
    measure = ir_measures.SDCG(max_rel=5) @ 2
    theirs = measure.calc_aggregate(ir_measures.read_trec_qrels("qrels"), ir_measures.read_trec_run("my arm.run"))
    assert relgauge.compare(ARM, ARM, labels=LABELS, k=2).control == pytest.approx(theirs)
    assert relgauge.compare("my arm.run", ARM, labels="qrels", queries="qrels.queries.tsv", k=2).delta == 0


@pytest.mark.parametrize(("to", "scale"), [("trec", "0-4"), ("quepid", "0-3"), ("workbench", "0-4")])
def test_labels_come_back_unchanged(to, scale):
    result = relgauge.export("labels", LABELS, to=to, out="labels.out")
    assert result.scale == scale
    texts = {"queries": result.files[1]} if to == "trec" else {}
    ours, theirs = (
        relgauge.compare(ARM, ARM, labels=LABELS),
        relgauge.compare(ARM, ARM, labels="labels.out", scale=scale, **texts),
    )
    assert theirs.control == pytest.approx(ours.control)


def test_a_sample_names_each_query_once(capsys):
    pl.DataFrame({"query": QUERIES * 2, "weight": 2}).write_csv("sample.csv")
    for to in ("trec", "quepid", "workbench"):
        assert main(["export", "sample", "sample.csv", "--to", to, "--out", to]) == 0
    assert read_queries("trec")["text"].to_list() == QUERIES
    assert Path("quepid").read_text() == 'query,docid,rating\n#1 red shoes,,\n =hat,,\n"27"" tv",,\n'
    assert read_log("workbench").rows() == [(query, 1) for query in QUERIES]
    assert """refuses a query set with quotes, backslashes, < or >: edit '27" tv'""" in capsys.readouterr().out


def test_raters_are_averaged_and_rounding_is_reported(save):
    ratings = save("qid,docid,rater,rating\n1,a,ann,3\n1,a,bo,2\n1,a,cy,3\n")
    name = "x" * 60 + ".json"
    relgauge.export("labels", ratings, to="workbench", out=name, scale="0-3", queries=save("1\that\n", "queries.tsv"))
    document = json.loads(Path(name).read_bytes())
    assert (document["name"], document["type"]) == ("x" * 50, "IMPORT_JUDGMENT")
    assert document["judgmentRatings"] == [{"query": "hat", "ratings": [{"docId": "a", "rating": "2.666667"}]}]
    assert "1 labels were rounded" in str(relgauge.export("labels", ratings, to="trec", out="qrels", scale="0-3"))
    assert Path("qrels").read_text() == "1 0 a 3\n"


def test_rank_eval():
    body = {"query": {"match": {"title_{{market}}": "{{query}}"}}, "aggs": {}}
    engine = {"engine": "elasticsearch", "url": "http://search.example/shop-{{market}}/_search", "body": body}
    labels = pl.DataFrame({"query": "gift", "market": ["de", "en"], "item_id": "7", "label": [1, 5]})
    relgauge.export("labels", labels, to="rank-eval", out="eval.json", engine=engine, market="de", k=10)
    ratings = [{"_index": "shop-de", "_id": "7", "rating": 0}]
    assert json.loads(Path("eval.json").read_bytes()) == {
        "requests": [{"id": "gift", "request": {"query": {"match": {"title_de": "gift"}}}, "ratings": ratings}],
        "metric": {"dcg": {"k": 10, "normalize": True}},
    }


def test_rank_eval_says_what_it_cannot_hold():
    url = "http://search.example/shop/_search?search_pipeline=hybrid&routing=de&pretty"
    engine = {"engine": "opensearch", "url": url, "body": {"query": {"match": {"title": "{{query}}"}}}}
    result = relgauge.export("labels", LABELS, to="rank-eval", out="eval.json", engine=engine)
    assert "cannot hold 'search_pipeline', 'routing' from" in result.summary()


@pytest.mark.parametrize("to", ["trec", "quepid", "workbench"])
def test_only_its_own_unchanged_file_is_replaced(to, save):
    with pytest.raises(InputError, match="not written by `relgauge export`"):
        relgauge.export("labels", LABELS, to=to, out=save("query,item_id,label\nhat,a,5\n", "human.csv"))
    for labels in (LABELS, LABELS.head(2)):
        relgauge.export("labels", labels, to=to, out="out.txt")
    assert not list(Path().glob("*before*"))
    save(edited := Path("out.txt").read_text().replace("007", "008"), "out.txt")
    relgauge.export("labels", LABELS, to=to, out="out.txt")
    assert Path("out-before-1.txt").read_text() == edited


def test_a_runs_labels():
    relgauge.compare(ARM, ARM.with_columns(rank=3 - pl.col("rank")), labels=LABELS, out="run")
    relgauge.export("labels", "run", to="quepid", out="ratings.csv", out_scale="1-5")
    assert sorted(read_labels("ratings.csv").rows()) == sorted(LABELS.rows())


@pytest.mark.parametrize(
    ("what", "table", "to", "cause"),
    [
        ("labels", LABELS.with_columns(market=pl.col("item_id")), "quepid", "Choose one with --market"),
        ("labels", LABELS.with_columns(item_id=pl.lit("a b")), "trec", "cannot hold an id with a space, such as 'a b'"),
        ("labels", LABELS, "rank-eval", "needs --engine"),
        ("arm", ARM, "quepid", "only as a TREC run"),
        ("arm", ARM.with_columns(rank=1, search_id="item_id"), "trec", "several lists for a query"),
    ],
)
def test_what_a_tool_cannot_hold_is_refused(what, table, to, cause):
    with pytest.raises(InputError, match=cause):
        relgauge.export(what, table, to=to, out="out")
    assert not Path("out").exists()
