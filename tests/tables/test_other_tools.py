"""Other tools' files, and the faults that their users reported, through `compare`."""

import json
import math

import ir_measures
import pytest

import relgauge
from relgauge import InputError
from relgauge.tables.arms import read_arm, read_arms
from relgauge.tables.items import read_items
from relgauge.tables.labels import Scale, read_labels, read_labels_and_scale
from relgauge.tables.logs import read_log
from relgauge.tables.queries import read_queries


def sdcg(*grades):
    discounts = [1 / math.log2(rank + 2) for rank in range(len(grades))]
    return sum(grade * discount for grade, discount in zip(grades, discounts, strict=True)) / (5 * sum(discounts))


@pytest.fixture
def score(save):
    """The mean sDCG@3 of an arm whose queries are 1 and 2."""

    def of(arm, items=("a", "b", "z")):
        grades = dict(zip(items, (5, 3, 1), strict=True))
        labels = save(
            "".join(f"{query} 0 {item} {grade}\n" for query in "12" for item, grade in grades.items()), "qrels"
        )
        return relgauge.compare(save(arm, "arm"), "arm", labels=labels, k=3).control

    return of


def run(*lines):
    return "".join(f"{query} Q0 {line} run\n" for query in "12" for line in lines)


def test_renaming_an_item_does_not_reorder_tied_scores(score):
    assert score(run("a 1 7", "b 2 7")) == pytest.approx(sdcg(5, 3, 1))
    assert score(run("y 1 7", "b 2 7"), items=("y", "b", "z")) == pytest.approx(sdcg(5, 3, 1))


def test_where_rank_and_score_disagree_a_run_follows_its_scores_and_says_so(score, capsys):
    assert score(run("b 1 0.2", "a 2 0.9")) == pytest.approx(sdcg(5, 3, 1))
    assert "ranks and scores disagree, first for query '1'" in capsys.readouterr().err


def test_an_item_twice_in_a_list_gains_once(score):
    assert score(run("a 1 3", "a 2 2", "b 3 1")) == pytest.approx(sdcg(5, 1, 3))


def test_a_query_with_no_results_stays_in_the_mean(score):
    assert score("query,rank,item_id\n1,1,a\n2,,\n") == pytest.approx((sdcg(5, 1, 1) + sdcg(1, 1, 1)) / 2)


@pytest.mark.parametrize(
    "items", [("0001", "1", "1e0"), ("http://s.example/a.b?c=1", "http://s.example/a.b?c=2", "#3")]
)
def test_ids_like_numbers_or_urls_keep_their_labels(score, items):
    assert score(run(*(f"{item} {rank} {-rank}" for rank, item in enumerate(items))), items) == pytest.approx(
        sdcg(5, 3, 1)
    )


def test_truncated_ids_are_an_error_with_examples(score):
    with pytest.raises(InputError, match=r"(?s)'doc-10.*'doc-100'|'doc-100'.*'doc-10"):
        score(run("doc-10 1 2", "doc-20 2 1"), items=("doc-100", "doc-200", "doc-300"))


def test_queries_that_do_not_match_get_examples_and_a_way_on(save):
    arm, labels = save("query,rank,item_id\n#hats,1,a\nshoes,1,a\n"), save("1 0 a 5\n2 0 a 4\n", "qrels")
    with pytest.raises(InputError, match=r"(?s)'#hats'.*--queries"):
        relgauge.compare(arm, arm, labels=labels)
    result = relgauge.compare(arm, arm, labels=labels, queries=save("1\t#hats\n2\tshoes\n", "queries.tsv"), k=1)
    assert result.control == pytest.approx(0.9)


def test_an_edited_input_has_another_hash(save):
    arm = save("query,rank,item_id\n1,1,a\n2,1,a\n")
    first = relgauge.compare(arm, arm, labels=save("1 0 a 5\n2 0 a 4\n", "qrels")).inputs
    second = relgauge.compare(arm, arm, labels=save("1 0 a 5\n2 0 a 3\n", "qrels")).inputs
    assert [name for name in first if first[name] != second[name]] == ["labels"]


def test_quepid_book(save):
    judgements = [
        {"rating": 2, "user_email": "ann"},
        {"rating": 0, "unrateable": True, "user_email": "bo"},
        {"rating": None, "judge_later": True, "user_email": "cy"},
    ]
    fields = json.dumps({"title": "Hat", "thumb": "https://cdn.example/7.jpg", "rating": "4.5 stars"})
    pair = {"query_text": "hat", "doc_id": "007", "position": 1, "document_fields": fields, "judgements": judgements}
    book = json.dumps({"scale": [0, 1, 2], "query_doc_pairs": [pair, {"query_text": "hat", "doc_id": "8"}]})
    labels, scale = read_labels_and_scale(save(book, "book.json"))
    assert (labels.select("query", "item_id", "label", "rater", "title").rows(), scale) == (
        [("hat", "007", 2, "ann", "Hat")],
        Scale(0, 2),
    )
    assert read_items("book.json", ["007"]).select("image", "title").rows() == [("https://cdn.example/7.jpg", "Hat")]


def test_quepid_csv_files(save):
    assert read_labels(save("query,docid,rating\n -red,a,3\nstar,,\n"), "0-3").rows() == [("-red", "a", 3)]
    book = read_labels(save("query,docid,Ann,Bo\nhat,a,3,1\nhat,b,,0\n"), "0-3")
    assert book.rows() == [("hat", "a", 3, "Ann"), ("hat", "a", 1, "Bo"), ("hat", "b", 0, "Bo")]
    snapshot = (
        "Snapshot Name,Snapshot Time,Case ID,Query Text,Doc ID,Doc Position\nv1,1/3/26,4,hat,a,1\nv1,1/3/26,4,star,,\n"
    )
    assert read_arm(save(snapshot)).rows() == [("hat", 1, "a"), ("star", None, None)]


def test_quepid_snapshot_leaves_out_what_the_search_did_not_return(save):
    queries = [{"query_id": number, "query_text": text} for number, text in enumerate(["hat", "star", "not run"])]
    docs = {"0": [{"id": "a"}, {"id": "b", "rated_only": True}], "1": []}
    assert read_arm(save(json.dumps({"queries": queries, "docs": docs}))).rows() == [
        ("hat", 1, "a"),
        ("star", None, None),
    ]


@pytest.mark.parametrize("hits", ["query_response_hit_ids", "query_response_object_ids", "query_response_objects_ids"])
def test_ubi(hits, save):
    def search(identifier, text, arm, **more):
        return {"query_id": identifier, "user_query": text, "query_attributes": {"ranker": arm}, **more}

    records = [
        search("s1", "hat", "old", **{hits: ["a", "b"]}),
        search("s1", "hat", "old", query='{"size": 0, "aggs": {}}', **{hits: []}),
        search("s1", "hat", "old", query='{"from": 2}', **{hits: ["c"]}),
        {"action_name": "click", "query_id": "s1", "user_query": "hat"},
        search("s2", "hat", "new", **{hits: []}),
        search("s3", "not logged", "new"),
        search("s4", "", "new", **{hits: ["a"]}),
    ]
    file = save("".join(f'{{"index": {{"_index": "ubi"}}}}\n{json.dumps(record)}\n' for record in records))
    arms = {name: arm.rows() for name, arm in read_arms(file).items()}
    assert arms == {"old": [("hat", "s1", 1, "a"), ("hat", "s1", 2, "b")], "new": [("hat", "s2", None, None)]}
    assert read_log(file).rows() == [("hat", 2), ("not logged", 1)]


def test_the_sample_files_are_read_as_they_are(data):
    formats = data / "formats"
    assert read_labels(formats / "quepid-book.json", "0-3").height == 1920
    assert read_items(formats / "quepid-book.json", None).height == 1558
    assert read_labels(formats / "quepid-ratings.csv", "0-3").height == 207
    assert read_labels(formats / "workbench-judgments.json", "0-100")["label"].sum() == 358_185
    assert read_log(formats / "workbench-queryset.json").height == 150
    records = map(json.loads, (formats / "ubi-bulk.ndjson").read_text().splitlines())
    searches = [record for record in records if record.get("user_query") and "action_name" not in record]
    distinct = {(search["query_id"], search["user_query"]) for search in searches}  # facets and pages repeat them
    assert read_log(formats / "ubi-bulk.ndjson")["count"].sum() == len(distinct)
    hits = [hit for search in searches for hit in search.get("query_response_hit_ids", ())]
    assert read_arm(formats / "ubi-bulk.ndjson")["item_id"].drop_nulls().to_list() == hits
    trec = data / "trec-dl-2019"
    assert read_queries(trec / "queries.tsv").height == 200
    assert read_items(trec / "passages.jsonl", None)["doc"].count() == 10_818
    for file in (trec / "qrels.human.txt", *trec.glob("llm/*")):
        assert read_labels(file, "0-3").rows() == [qrel[:3] for qrel in ir_measures.read_trec_qrels(str(file))]
    for file in trec.glob("runs/*"):
        ranked = sorted(map(str.split, file.read_text().splitlines()), key=lambda line: (-float(line[4]), int(line[3])))
        expected = [(line[0], line[2]) for line in sorted(ranked, key=lambda line: line[0])]
        assert read_arm(file).sort("query", "rank").select("query", "item_id").rows() == expected


def test_two_quepid_snapshots_are_compared_using_the_book(data):
    book, *snapshots = (data / "formats" / f"quepid-{name}.json" for name in ("book", "snapshot-a", "snapshot-b"))
    grades = {}
    for pair in json.loads(book.read_bytes())["query_doc_pairs"]:
        if ratings := [said["rating"] for said in pair["judgements"] if said["rating"] is not None]:
            grades[pair["query_text"], pair["doc_id"]] = 1 + 4 / 3 * sum(ratings) / len(ratings)

    def mean(file):
        snapshot = json.loads(file.read_bytes())
        return sum(
            sdcg(
                *(
                    grades.get((query["query_text"], hit["id"]), 1)
                    for hit in snapshot["docs"][str(query["query_id"])][:10]
                )
            )
            for query in snapshot["queries"]
        ) / len(snapshot["queries"])

    result = relgauge.compare(*snapshots, labels=book, scale="0-3", k=10, unlabelled="lowest")
    assert (result.queries, result.control, result.treatment) == pytest.approx((135, *map(mean, snapshots)))
