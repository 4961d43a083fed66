import json
import math

import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from judges import providers
from judges.providers import KEY, Refusal, completion, refuse, start
from judges.toys import Toy, paint, pairs_of, titled

import relgauge
from relgauge import InputError
from relgauge.cli import main
from relgauge.common.files import home
from relgauge.judges.choose import choose_judge
from relgauge.judges.protocol import JudgeSpec
from relgauge.judges.server.endpoint import Endpoint
from relgauge.judges.server.reply import Reply
from relgauge.judges.vlm.wording import GUIDELINE

ITEMS = titled(2)
PAIRS = pairs_of(ITEMS, "grade 1", "grade 3", "grade 5")
LABELS = [1, 1, 3, 3, 5, 5]
SCORES = [2, 2, 3.5, 3.5, 4.75, 4.75]


@pytest.fixture(autouse=True)
def settings(monkeypatch):
    monkeypatch.setenv("RELGAUGE_API_KEY", KEY)
    monkeypatch.setenv("RELGAUGE_REQUESTS", "1")


def label(url, pairs=PAIRS, **options):
    return relgauge.label(pairs, items=ITEMS, judge=url, **options)


@pytest.mark.parametrize(
    ("provider", "path", "scores"),
    [
        (providers.openai, "/v1#model", SCORES),
        (providers.openai_reasoning, "/v1#model", LABELS),
        (providers.azure, "/openai/deployments/mine", SCORES),
        (providers.azure, "/openai/deployments/mine/chat/completions?api-version=2025-01-01-preview", SCORES),
        (providers.gemini, "/v1beta/openai/#model", LABELS),
        (providers.anthropic, "/v1/#model", LABELS),
        (providers.ollama_thinking, "#model", SCORES),
        (providers.vllm_thinking_aloud, "/v1#model", SCORES),
        (providers.gateway(-9999, -9999), "/v1#model", LABELS),
        (providers.gateway(0, 0), "/v1#model", LABELS),
        (providers.gateway(math.log(0.2), math.log(0.2)), "/v1#model", LABELS),
        (providers.gateway(math.log(0.04), math.log(0.24)), "/v1#model", LABELS),
        (providers.terse_gateway, "/v1#model", LABELS),
    ],
)
def test_each_provider_gives_labels_and_reasons_with_no_option(serve, provider, path, scores):
    url, bodies = start(serve, provider, path)
    result = label(url, reasons=True)
    assert result.labels["label"].to_list() == LABELS
    assert result.labels["score"].to_list() == pytest.approx(scores)
    assert all(
        f"It deserves a {grade} as it is a hat." in why for grade, why in result.labels["label", "reason"].rows()
    )
    # What the server refuses is learned once: the later pairs take one request for a label and one for a reason.
    assert sum("grade 3" in json.dumps(body) and "hat 0" in json.dumps(body) for body in bodies) <= 10
    assert len(bodies) <= 2 * len(LABELS) + 16
    assert label(url, reasons=True).labels.equals(result.labels)


def test_the_tokens_used_include_thinking_and_are_priced(serve):
    url, _ = start(serve, providers.gemini)
    used = label(url, price="2,10").tokens
    # One question to identify the model, three replies that thinking cut off, and then 301 tokens for each pair.
    assert (used.requests, used.input_tokens, used.output_tokens) == (10, 1000, 1 + (1 + 16 + 256) + 6 * 301)
    assert used.cost == pytest.approx((2 * 1000 + 10 * 2080) / 1e6)
    assert label(Toy().spec()).tokens is None


def test_a_refusal_of_one_pair_changes_no_setting_for_the_others(serve):
    def provider(body, request):
        refuse("grade 3" in json.dumps(body), f"Invalid request: {body}")  # the echo names every field
        return completion(body)

    url, bodies = start(serve, provider)
    assert label(url).labels["label"].to_list() == [1, 1, None, None, 5, 5]
    others = [body for body in bodies if "grade 3" not in json.dumps(body)]
    assert {(body["max_tokens"], body["temperature"], body["top_logprobs"]) for body in others} == {(1, 0, 20)}


@pytest.mark.parametrize(
    ("refusal", "message"),
    [
        (Refusal(f"Region not supported for {KEY[:9]}****{KEY[-2:]}", 403), "denies access.*Region not supported"),
        (Refusal("insufficient_quota", 429), "out of credit"),
        (Refusal("API key not valid", 400, lambda text: [{"error": {"message": text}}]), "400: API key not valid."),
    ],
)
def test_the_servers_reason_is_shown_without_the_key(serve, refusal, message):
    with pytest.raises(InputError, match=message) as raised:
        label(serve(lambda request: refusal.response).url + "#model")
    assert "very" not in str(raised.value)
    assert raised.type is InputError


def test_labels_that_0_2_stored_are_reused_unless_it_believed_false_logprobs(serve):
    for provider, reused in ((providers.openai, True), (providers.gateway(-1.7, -1.7), False)):
        url, _ = start(serve, provider)
        wording = {"guideline": GUIDELINE, "question": "Grade from 1 to 5?", "answers": list("12345")}
        identity = {"kind": "server", "prompt": [1, 1], "url": url[:-6], "model": "model-2026", "image_size": 512}
        assert (choose_judge(url).fingerprint == JudgeSpec("", identity | wording, Toy).fingerprint) is reused


def test_request_fields_are_sent_and_make_another_judge(serve):
    url, bodies = start(serve, providers.openai)
    label(url)
    fields = ["reasoning_effort=low", 'extra={"token": "hunter2"}', "logprobs=null", "max_completion_tokens=50"]
    assert label(url, request_fields=fields).labels_new == 6
    del bodies[-1]["messages"]
    expected = {"reasoning_effort": "low", "extra": {"token": "hunter2"}, "max_completion_tokens": 50}
    assert bodies[-1] == {"model": "model", "temperature": 0, **expected}
    assert label(url, request_fields={"logprobs": None, **expected}).labels_new == 0
    assert not any(b"hunter2" in file.read_bytes() for file in home().rglob("*") if file.is_file())
    for wrong, message in (("seed", "name=value"), ("a={b:1}", "not valid JSON"), ("stream=true", "cannot set")):
        with pytest.raises(InputError, match=message):
            label(url, request_fields=[wrong])
    with pytest.raises(InputError, match="behind a server"):
        label("default", request_fields=["seed=1"])


@pytest.mark.parametrize(
    ("text", "grade"),
    [
        *[(text, 4) for text in ("4", "4.", "**4**", "Grade: 4", "4/5", "4 - a 2 seater", '{"grade": 4}')],
        *[
            (text, 4)
            for text in ("1. A hat.\n2. Red.\n\n**Grade: 4**", "It has 2 legs, so the grade is 4.", "1?</think>4")
        ],
        *[(text, None) for text in ("10", "3.5", "3 or 4", "3-4", "4/10", "-1", "2nd", "It has 2 legs", "<think>4")],
        *[(text, None) for text in ("Grade: 2\nGrade: 4", "1. A hat.\n2. Red.", "I cannot grade from 1 to 5.")],
    ],
)
def test_only_a_clearly_stated_grade_is_read(text, grade):
    found = Reply.read({"choices": [{"message": {"content": text}, "finish_reason": "stop"}]}, "").probabilities()
    assert (found and found.index(1) + 1) == grade


@given(
    st.sampled_from("12345"), st.dictionaries(st.sampled_from([*"12345", " 3", "A"]), st.floats(-12, 2) | st.just(-1))
)
def test_whatever_the_logprobs_the_label_is_the_stated_grade(stated, logprobs):
    options = [{"token": token, "logprob": logprob} for token, logprob in logprobs.items()]
    answer = completion({"logprobs": True}, words=[stated], logprobs=lambda _: options)
    found = Reply.read(answer, "").probabilities()
    assert (found.index(max(found)) + 1, sum(found)) == (int(stated), pytest.approx(1))


def test_a_dry_run_sends_nothing_and_uses_what_the_last_run_measured(serve, capsys):
    url, bodies = start(serve, providers.openai_reasoning)
    first = label(url, dry_run=True, out="labels.csv")
    assert (bodies, first.labels_new, first.cost, first.prompt[: len(GUIDELINE)]) == ([], 6, None, GUIDELINE)
    assert 150 < first.input_tokens / 6 < 300
    assert not (home().parent / "labels.csv").exists()

    label(url, show=1)
    bodies.clear()
    ITEMS.write_csv("items.csv")
    pl.concat([PAIRS, pl.DataFrame({"query": "grade 1", "item_id": "unknown"})]).write_csv("pairs.csv")
    words = ["label", "pairs.csv", "--items", "items.csv", "--judge", url, "--dry-run", "--price", "2,10", "--json"]
    assert main(words) == 0
    second = json.loads(capsys.readouterr().out)
    assert (bodies, second["labels_new"], second["labels_stored"], second["labels_impossible"]) == ([], 5, 1, 1)
    assert (second["input_tokens"], second["output_tokens"]) == (500, 5 * 301)
    assert second["cost"] == pytest.approx((2 * 500 + 10 * 1505) / 1e6)
    assert label(url, dry_run=True, reasons=True).reasons_new == 6
    assert label(url).labels_new == 5
    assert label(url, dry_run=True).labels_new == 0
    with pytest.raises(InputError, match="--price takes"):
        label(url, price="1,2,3")


def test_a_dry_run_counts_pictures_and_asks_a_judge_of_your_own_nothing():
    items, judge = ITEMS.with_columns(image=pl.lit(paint("red.png", "red"))), Toy()
    planned = relgauge.label(PAIRS, items=items, judge=judge.spec(), dry_run=True)
    assert (planned.labels_new, planned.seconds, judge.seen) == (6, None, [])
    assert "6 new, 0 already stored" in str(planned)


def test_reasons_are_added_to_stored_labels_and_are_merged_and_pruned_with_them(serve, monkeypatch, tmp_path):
    url, _ = start(serve, providers.openai)
    plain, first_home = label(url).labels, home()
    assert label(url, PAIRS[:2], reasons=True).tokens.requests == 1 + 2
    explained = label(url, reasons=True, out="labels.csv")
    assert (explained.labels_new, explained.tokens.requests) == (0, 1 + 4)
    assert explained.labels.drop("reason").equals(plain)
    assert pl.read_csv("labels.csv")["reason"][5] == "It deserves a 5 as it is a hat."

    monkeypatch.setenv("RELGAUGE_HOME", str(tmp_path / "second"))
    relgauge.store("merge", first_home)
    assert label(url, reasons=True).tokens.requests == 1
    relgauge.store("prune", judge=explained.judge)
    assert label(url, reasons=True).tokens.requests == 1 + 12
    with pytest.raises(InputError, match="--reasons needs a judge that writes text"):
        label(Toy().spec(), reasons=True)


def test_a_reason_is_one_line_of_plain_text_or_is_missing(serve):
    said = {"1": '=HYPERLINK("x")\nis a hat', "3": "3", "5": "5. " + "long " * 99}

    def provider(body, request):
        return completion(body, words=[said[body["messages"][1]["content"]]] if len(body["messages"]) > 1 else None)

    reasons = label(start(serve, provider)[0], reasons=True).labels["reason"].to_list()[::2]
    assert reasons == ['HYPERLINK("x") is a hat', None, ("long " * 99)[:297] + "..."]


@pytest.mark.parametrize(
    ("address", "root"),
    [
        ("https://team.openai.azure.com/#mine", "https://team.openai.azure.com/openai/v1"),
        ("https://api.anthropic.com#mine", "https://api.anthropic.com/v1"),
        ("https://api.openai.com/v1/chat/completions#mine", "https://api.openai.com/v1"),
    ],
)
def test_an_address_is_taken_as_the_provider_shows_it(monkeypatch, address, root):
    monkeypatch.setattr(Endpoint, "_send", lambda *_: pytest.fail("nothing may be sent"))
    assert (Endpoint(address).name, Endpoint(address).model) == (root, "mine")
