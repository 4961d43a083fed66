"""A verdict is a claim about what people would say, so its interval allows for the labels' errors."""

import json
import shlex
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from experiments import arm, catalogue, judge, shop

import relgauge
from relgauge import GateFailed, InputError
from relgauge.cli import main
from relgauge.common.command_line import CommandLine
from relgauge.judges.validation import model_id


def half_width(result):
    return result.delta - result.ci_low


def zipf(table):
    queries = table.select("query").unique().sort("query")
    return queries.with_columns(count=100_000 // pl.int_range(1, pl.len() + 1))


def changes(control, treatment, k):
    """Each pair's change of discount, in sDCG units."""
    discount = 1 / (pl.col("rank") + 1).log(2) / sum(5 / np.log2(rank + 2) for rank in range(k))
    both = pl.concat([control.with_columns(c=-discount), treatment.with_columns(c=discount)])
    return both.group_by("query", "item_id").agg(pl.sum("c"))


def validation(statement="Fit to gate on.", model=None, **figures):
    entry = {"name": "model.csv", "model": model, "pairs": 900, "qwk": 0.7, "pairs_per_second": None}
    entry |= {"statement": statement, "fit_to_gate": statement.startswith("Fit"), **figures}
    Path("validation.json").write_text(json.dumps({"judges": [entry]}))
    return "validation.json"


def test_a_models_interval_has_the_systematic_allowance_in_quadrature():
    control, treatment, labels = shop(noise=(1, 1.2))
    exact, people, model, strict = (
        relgauge.compare(control, treatment, **options)
        for options in (
            {"judged": labels, "judge_error": 0},
            {"labels": labels},
            {"judged": labels},
            {"labels": labels, "judge_error": 0.5},
        )
    )
    moved = changes(control, treatment, 10)["c"].abs().sum() / 2 / 200
    assert (people.ci_low, people.label_error.source) == (pytest.approx(exact.ci_low), "people")
    assert "taken to be people's" in " ".join(people.notes)
    for result, error in ((model, model.label_error.judge_error), (strict, 0.5)):
        assert half_width(result) == pytest.approx(np.hypot(half_width(exact), error * moved))
        assert (result.delta, result.se, result.p_value) == pytest.approx((exact.delta, exact.se, exact.p_value))
        assert (result.uncorrected.ci_low, result.uncorrected.verdict) == (pytest.approx(exact.ci_low), "harmed")
    assert (exact.verdict, model.verdict) == ("harmed", "inconclusive")
    assert "Judge's own answer" in str(model)


def test_a_models_labels_stay_a_models_when_they_are_read_back():
    control, treatment, labels = shop(40)
    for options in ({"judged": labels}, {"judge": judge(), "items": catalogue(labels)}):
        first = relgauge.compare(control, treatment, **options, out="run")
        again = relgauge.compare(control, treatment, labels="run/labels.csv")
        assert (again.label_error.source, again.ci_low) == ("model", pytest.approx(first.ci_low))


def test_noise_in_a_heavy_querys_labels_comes_from_raters_who_overlap():
    control, treatment, labels = shop(60)
    rng = np.random.default_rng(0)
    raters = pl.concat(labels.with_columns(label=3 + rng.uniform(-1, 1, labels.height), rater=n) for n in (1, 2))
    log = zipf(control)
    result = relgauge.compare(control, treatment, labels=raters, scale="1-5", log=log)
    weights = log.with_columns(w=(pl.col("count") ** 2 - pl.col("count")) / pl.sum("count") ** 2)
    spread = changes(control, treatment, 10).join(weights, on="query").select((pl.col("w") * pl.col("c") ** 2).sum())
    assert result.label_error.noise_sd**2 == pytest.approx(1 / 3 / 2, rel=0.1)
    assert result.label_error.noise_se == pytest.approx(result.label_error.noise_sd * spread.item() ** 0.5)
    assert result.se == relgauge.compare(control, treatment, labels=raters, scale="1-5", log=log, judge_error=0).se


@pytest.mark.parametrize("budget", [None, 300])
def test_segments_allow_for_both_terms(budget):
    control, treatment, labels = shop(noise=(1, 1.5))
    options = {"judged": labels, "log": zipf(control), "budget": budget}
    exact, allowing = (relgauge.compare(control, treatment, **options, judge_error=error) for error in (0, None))
    assert half_width(allowing) > np.hypot(half_width(exact), allowing.label_error.systematic)
    for plain, wide in zip(exact.segments, allowing.segments, strict=True):
        assert wide.ci_low < plain.ci_low
        assert wide.p_value >= plain.p_value
        assert (wide.p_value < 0.05) == (wide.ci_high < 0 or wide.ci_low > 0)


def test_a_validation_sets_the_slope_and_the_allowance():
    control, treatment, labels = shop(noise=(1, 1.2))
    plain = relgauge.compare(control, treatment, judged=labels)
    file = validation(within_slope=0.5, residual_sd=0.4, judge_error=0.01)
    result = relgauge.compare(control, treatment, judged=labels, validation=file)
    assert (result.verdict, result.delta, result.margin) == ("harmed", pytest.approx(plain.delta / 2), 0.005)
    assert (result.uncorrected.delta, result.se) == pytest.approx((plain.delta, plain.se))
    assert (result.label_error.judge_error, result.label_error.basis) == (0.01, "validation")
    assert relgauge.compare(control, treatment, judged=labels, validation=file, judge_error=0).delta == plain.delta
    too_small = validation("Not shown fit to gate on.")
    assert relgauge.compare(control, treatment, judged=labels, validation=too_small).ci_low == plain.ci_low


@pytest.mark.parametrize("noise", [(3, 0.5), (0.5, 3)])
@pytest.mark.parametrize("gate", [{"gate": True}, {"fail_on": "harmed"}])
def test_an_unfit_judge_passes_nothing_and_finds_nothing(noise, gate):
    control, treatment, labels = shop(50, noise=noise)
    unfit = validation("Not fit to gate on: QWK is -0.96.", model_id(judge()))
    with pytest.raises(GateFailed) as failure:
        relgauge.compare(control, treatment, items=catalogue(labels), judge=judge(), validation=unfit, **gate)
    assert failure.value.result.verdict == "inconclusive"
    assert "Not fit" in failure.value.result.headline
    with pytest.raises(InputError, match="this run's judge is other"):
        relgauge.compare(control, treatment, items=catalogue(labels), judge=judge("other"), validation=unfit)


def test_fail_on_harmed_lets_an_inconclusive_change_through():
    control, same, worse, labels = shop(50, noise=(1, 1, 4))
    assert relgauge.compare(control, same, labels=labels, fail_on="harmed").verdict == "inconclusive"
    for treatments in ([worse], [same, worse]):
        with pytest.raises(GateFailed):
            relgauge.compare(control, *treatments, labels=labels, fail_on="harmed")


def test_the_mde_does_not_promise_what_labels_cannot_give():
    control, treatment, labels = shop(1500)
    result = relgauge.compare(control, treatment, judged=labels, mde="0.5%")
    assert result.mde > result.label_error.systematic / result.control > 0.005
    assert result.labels_used < result.pairs_moved
    assert "judge's error alone" in " ".join(result.notes)


@pytest.mark.parametrize(
    ("queries", "noise", "options", "cause", "step"),
    [
        (600, 1.4, "--labels labels.csv --budget 100", "budget", "budget"),
        (20, 1.4, "--labels labels.csv", "queries", "queries"),
        (500, 1.3, "--judged labels.csv", "judge_error", "validation"),
        (500, 1.3, "--judged labels.csv --judge-error 0.3", "judge_error", "audit"),
        (200, 2, "--labels some.csv", "unmeasured", "measure"),
    ],
)
def test_an_inconclusive_verdict_names_a_step_that_can_be_pasted(queries, noise, options, cause, step, capsys):
    tables = shop(queries, noise=(1, noise))
    for name, table in zip(("my control", "treatment", "labels"), tables, strict=True):
        table.write_csv(f"{name}.csv")
    tables[2].head(600).write_csv("human.csv")
    tables[2].sample(fraction=0.6, seed=0).write_csv("some.csv")
    assert main(["compare", "my control.csv", "treatment.csv", *options.split(), "--json"]) == 0
    advice = json.loads(capsys.readouterr().out)["advice"]
    assert (advice["cause"], advice["step"]) == (cause, step)
    assert "is ruled out" in advice["text"]
    for command in advice["command"].split(" && ") if step != "measure" else ():
        assert main(shlex.split(command)[1:]) == 0, capsys.readouterr().err
    assert step != "budget" or "Verdict: harmed" in capsys.readouterr().out


def test_padding_a_short_list_with_junk_gains_nothing():
    short = {f"q{n}": ["a", "b", "c", "d"][: 1 + n % 4] for n in range(60)}
    padded = {query: [*items, "x", "y", "z"][:4] for query, items in short.items()}
    rows = [(query, item, 1 if item in "xyz" else 5) for query in short for item in "abcdxyz"]
    labels = pl.DataFrame(rows, ["query", "item_id", "label"], orient="row")
    for budget in (None, 40):
        result = relgauge.compare(arm(short), arm(padded), labels=labels, budget=budget)
        assert result.k == 4
        assert result.ci_low <= 0 <= result.ci_high
    assert relgauge.compare(arm(short), arm(padded), labels=labels).delta == 0


@pytest.mark.parametrize("order", [1, -1])
def test_an_arm_that_was_exported_less_deep_is_refused(order):
    deep, _, labels = shop(30, k=12)
    arms = [deep.filter(pl.col("rank") <= 8), deep][::order]
    for k in (None, 10, 25):
        with pytest.raises(InputError, match=r"--k 8 .* --short-lists"):
            relgauge.compare(*arms, labels=labels, k=k)
    assert relgauge.compare(*arms, labels=labels, k=8).delta == 0
    assert relgauge.compare(*arms, labels=labels, short_lists=True).verdict == {1: "improved", -1: "harmed"}[order]


@pytest.mark.parametrize("asked", [False, True])
def test_a_judges_offset_from_people_is_no_effect(asked):
    control, treatment, labels = shop(300)
    labels = labels.with_columns(pl.col("label").clip(1, 4))
    known = labels.join(control, on=["query", "item_id"], how="semi")
    generous = {"judged": labels.with_columns(pl.col("label") + 1)}
    if asked:
        generous = {"judge": judge("generous", lambda grade: grade + 1), "items": catalogue(labels)}
    truth = relgauge.compare(control, treatment, labels=labels, scale="1-5")
    result = relgauge.compare(control, treatment, labels=known, scale="1-5", out="run", **generous)
    assert (result.delta, result.label_error.offset) == pytest.approx((truth.delta, -1))
    assert result.label_error.judge_labels == result.pairs - known.height
    assert result.label_error.systematic > 0
    assert relgauge.compare(control, treatment, labels="run/labels.csv").delta == pytest.approx(truth.delta)


def test_every_table_of_labels_counts():
    control, treatment, labels = shop(30)
    whole = relgauge.compare(control, treatment, labels=labels)
    assert relgauge.compare(control, treatment, labels=[labels.head(250), labels.slice(250)]).delta == whole.delta


def test_a_readers_notice_reaches_the_result_and_the_report():
    control, treatment, labels = shop(3, k=3)
    result = relgauge.compare(control, treatment, labels=labels.with_columns(pl.col("label").clip(1, 3)), out="run")
    assert "no label above 3" in result.notices[0]
    assert all("no label above 3" in Path("run", name).read_text() for name in ("report.html", "summary.md"))


def test_a_slope_keeps_the_mean_grade_when_no_pair_has_both_labels():
    control, treatment, labels = shop(60)
    known, rest = (labels.join(control, on=["query", "item_id"], how=how) for how in ("semi", "anti"))
    plain = relgauge.compare(control, treatment, labels=known, judged=rest)
    file = validation(within_slope=0.5, residual_sd=0.4, judge_error=0.1)
    result = relgauge.compare(control, treatment, labels=known, judged=rest, validation=file)
    assert result.treatment == pytest.approx(plain.treatment, abs=0.02)


def test_a_command_to_paste_holds_no_password():
    command = CommandLine("compare", ("https://me:p@ss@host/a.csv?signature=s3cret",), {})
    assert str(command) == "relgauge compare 'https://host/a.csv?'"
