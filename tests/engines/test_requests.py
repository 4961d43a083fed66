"""The engine's file, and how a row's text enters the request."""

import json
import re
from pathlib import Path
from urllib.parse import unquote

import pytest
from hypothesis import given
from hypothesis import strategies as st

from relgauge import InputError
from relgauge.engines.engine import Engine

URL = "http://search.example"
texts = st.one_of(
    st.text(st.characters(codec="utf-8"), min_size=1), st.sampled_from(["..", "{{k}}", "${PATH}", '"}}', "a\r\nb: c"])
)


def request(engine, query, **settings):
    return Engine({"engine": engine, "url": URL, "hits": "hits"} | settings, k=5).request({"query": query})


@given(texts)
def test_any_text_stays_one_value(text):
    sent = request(
        "json",
        text,
        url=URL + "/find/{{query}}/all?q={{query}}&fixed=1",
        headers={"X-Query": "{{query}}"},
        body={"match": ["{{query}}"]},
    )
    _, start, segment, end = sent.url.raw_path.decode().partition("?")[0].split("/")
    assert (start, unquote(segment), end) == ("find", text, "all")
    assert sent.url.params.multi_items() == [("q", text), ("fixed", "1")]
    assert json.loads(sent.content) == {"match": [text]}
    assert re.fullmatch("[ -~]*", sent.headers["x-query"])


@pytest.mark.parametrize(
    ("clause", "sent"),
    [
        ({"match": {"title": "{{query}}"}}, "a:b* OR >5"),
        ({"query_string": {"query": "{{query}}"}}, r"a\:b\* \OR  5"),
        ({"simple_query_string": {"query": "{{query}}"}}, r"a\:b\* \OR  5"),
        ({"query_string": {"query": "{{ query | raw }}"}}, "a:b* OR >5"),
        ({"wildcard": {"title": "{{query}}"}}, r"a\:b\* OR \>5"),
    ],
)
def test_opensearch_escapes_where_the_engine_reads_syntax(clause, sent):
    body = json.loads(request("elasticsearch", "a:b* OR >5", body={"query": clause, "size": 10}).content)
    assert (body["size"], [*body["query"][next(iter(clause))].values()]) == (5, [sent])


def test_solr_escapes_local_parameters_and_macros():
    sent = request("solr", "{!func}${rows} -x", url=URL + "/select?q=#$query##&rows=10", params={"fq": ["a:1", "b:2"]})
    assert (sent.method, sent.url.params["q"], sent.url.params["rows"]) == ("GET", r"\{\!func\}$\{rows\} \-x", "5")
    assert sent.url.params.get_list("fq") == ["a:1", "b:2"]


def test_a_field_may_be_json_when_the_file_says_so():
    body = {"text": "{{query}}", "vector": "{{embedding|json}}"}
    engine = Engine({"engine": "json", "url": URL, "hits": "@", "body": body}, k=5)
    assert engine.parts({"query": "[1]", "embedding": "[0.5, 1]"})["body"] == {"text": "[1]", "vector": [0.5, 1]}


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ('engine = "lucene"', "engine = one of 'opensearch'"),
        ('engine = "solr"\nbdy = "{}"', "unknown key 'bdy'"),
        ('engine = "solr"\nparams = "q=1"', "params cannot be a str"),
        ('engine = "solr"\nparams.q = "shoes"', "never uses the query"),
        ('engine = "solr"\nparams.q = "{{query|upper}}"', "unknown filter"),
        ('engine = "solr"\nparams.q = "{{query}} ${RELGAUGE_UNSET}"', "RELGAUGE_UNSET}, which is not set"),
        ("""engine = "solr"\nparams.q = "{!edismax v='{{query}}'}" """, "a parameter of its own"),
        ('engine = "opensearch"\nbody.query.script.script.source = "{{query}}"', "inside a script"),
        ("""engine = "opensearch"\nbody = '{"q": {{query}}}'""", "A placeholder stands in quotes"),
        ('engine = "json"\nparams.q = "{{query}}"', "where the answer keeps its hits"),
        ('engine = "json"\nparams.q = "{{query}}"\nhits = "a..b"', "not JMESPath"),
        ("engine = solr", "not valid TOML.*line 2"),
    ],
)
def test_a_faulty_file_names_its_fault(settings, cause, tmp_path):
    (tmp_path / "engine.toml").write_text(f'url = "{URL}"\n{settings}')
    with pytest.raises(InputError, match=cause):
        Engine("engine.toml", k=5)


def test_the_manuals_examples_are_valid(monkeypatch, tmp_path):
    manual = (Path(__file__).parents[2] / "docs" / "collect.md").read_text()
    monkeypatch.setenv("SEARCH_PASSWORD", "password")
    monkeypatch.setenv("SEARCH_TOKEN", "token")
    engines = []
    for example in re.findall(r"```toml\n(.*?)```", manual, re.DOTALL):
        (tmp_path / "engine.toml").write_text(example)
        engines.append(Engine("engine.toml", k=5))
    assert [engine.fields for engine in engines] == [
        ["query"],
        ["market", "query"],
        *[["query"]] * 4,
        ["market", "query", "user_id"],
    ]
