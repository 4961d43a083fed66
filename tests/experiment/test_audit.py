import json
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from audit_errors import coverage, noise_verdicts, simulated_run, stopped_verdicts
from audit_verdicts import run_in_memory
from experiments import catalogue, judge, shop

import relgauge
from relgauge import InputError
from relgauge.analysis.run import open_run
from relgauge.auditing.plan import AuditPlan
from relgauge.auditing.stopping import check_stopping

CONTROL, TREATMENT, PEOPLE = shop(400, noise=(1, 2))
# A judge that a ranker was distilled from: it favours whatever the treatment puts first.
FOOLED = PEOPLE.with_columns(
    label=pl.when(pl.col("item_id").is_in(TREATMENT.filter(pl.col("rank") <= 8)["item_id"].implode()))
    .then(5)
    .otherwise("label")
)


def run(labels=FOOLED, **options):
    return relgauge.compare(CONTROL, TREATMENT, labels=labels, k=10, out="run", **options)


def filled_sheet():
    sheet = pl.read_csv("run/audit.csv").drop("label")
    return sheet.join(PEOPLE, on=["query", "item_id"], maintain_order="left").cast({"label": pl.String})


def blank(sheet, rows, value=None):
    return sheet.with_columns(label=pl.when(rows).then(pl.lit(value)).otherwise("label"))


@pytest.mark.parametrize("options", [{}, {"budget": 2000}, {"sample": "sample.csv", "budget": 1500}])
def test_people_overturn_a_fooled_judge(options):
    relgauge.sample(CONTROL.select("query"), size=600, out="sample.csv")
    truth = relgauge.compare(CONTROL, TREATMENT, labels=PEOPLE, k=10, sample=options.get("sample")).delta
    judged = run(**options)
    unseen = relgauge.audit("run", size=600)
    blank(filled_sheet(), pl.int_range(pl.len()) >= 100).write_csv("run/audit.csv")
    expected, result = relgauge.audit("run"), relgauge.correct("run", human=PEOPLE)
    assert (judged.verdict, result.uncorrected.verdict, result.verdict, result.whose) == (
        "improved",
        "improved",
        "harmed",
        "people",
    )
    assert result.ci_low < truth < result.ci_high
    assert 0 < result.bias.ci_low < judged.delta - truth < result.bias.ci_high
    assert result.human_labels == 600
    # Apart from its bias this judge is exact, which only people's first labels can show.
    assert unseen.width > expected.width == pytest.approx((result.lift_high - result.lift_low) / 2, rel=0.25)
    with pytest.raises(relgauge.GateFailed):
        relgauge.correct("run", human=PEOPLE, gate=True)


def test_an_audit_of_everything_is_the_peoples_own_answer():
    truth = relgauge.compare(CONTROL, TREATMENT, labels=PEOPLE, k=10)
    run()
    relgauge.audit("run", size=10**6)
    result = relgauge.correct("run", human=PEOPLE)
    assert (result.control, result.delta, result.se) == pytest.approx((truth.control, truth.delta, truth.se))


def test_labels_that_were_not_drawn_are_not_used():
    run()
    with pytest.raises(InputError, match="has no audit"):
        relgauge.correct("run", human=PEOPLE)
    relgauge.audit("run", size=200)
    with pytest.raises(InputError, match="not yet labelled"):
        relgauge.correct("run")
    drawn = filled_sheet().select("query", "item_id", pl.col("label").cast(pl.Int64))
    others = PEOPLE.join(drawn, on=["query", "item_id"], how="anti").with_columns(label=pl.lit(1, pl.Int64))
    assert relgauge.correct("run", human=drawn.vstack(others)).delta == relgauge.correct("run", human=drawn).delta


def test_a_sheet_comes_back_from_excel_matched_to_its_pairs():
    run()
    relgauge.audit("run", size=200)
    expected = relgauge.correct("run", human=PEOPLE)
    damaged = filled_sheet().with_columns(query=pl.lit("01-Mar"), item_id=pl.lit("1,23E+15")).reverse()
    Path("run/audit.csv").write_bytes(damaged.write_csv(separator=";", line_terminator="\r\n").encode("cp1252"))
    result = relgauge.correct("run")
    assert (result.delta, result.ci_low) == (expected.delta, expected.ci_low)
    assert pl.read_csv("run/corrected-labels.csv").join(PEOPLE, on=["query", "item_id"]).height == result.human_labels
    with pytest.raises(InputError, match="row 2: label 7 is outside the scale 1-5"):
        blank(damaged, pl.int_range(pl.len()) == 0, "7").write_csv("vendor.csv")
        relgauge.correct("run", human="vendor.csv")


def test_half_an_audit_is_wider_and_a_skip_is_never_a_grade():
    run()
    relgauge.audit("run", size=400)
    sheet, row = filled_sheet(), pl.int_range(pl.len())
    whole, half, skipped = (
        relgauge.correct("run", human=table)
        for table in (sheet, blank(sheet, row >= 205), blank(sheet, row % 10 == 3, "skip"))
    )
    assert 195 <= half.human_labels <= 205
    assert 1.1 < (half.ci_high - half.ci_low) / (whole.ci_high - whole.ci_low) < 2
    assert skipped.gaps.problems == {"people skipped the pair": pytest.approx(40, abs=1)}
    assert skipped.ci_low < whole.ci_low
    assert skipped.ci_high > whole.ci_high


def test_human_labels_survive_extending_and_rerunning():
    run()
    relgauge.audit("run", size=100)
    first = filled_sheet().with_columns(comment=pl.lit("mine"))
    first.write_csv("run/audit.csv")
    extended = relgauge.audit("run", size=250)
    sheet = pl.read_csv("run/audit.csv", infer_schema=False)
    assert (extended.size, extended.added) == (250, 150)
    assert sheet.select("pair", "label").head(100).equals(first.select("pair", "label"))
    assert pl.read_csv(extended.earlier_sheet, infer_schema=False).equals(first)

    before = Path("run/audit.csv").read_bytes()
    assert relgauge.audit("run", size=50).size == 250
    run(PEOPLE)  # another judge, on the same lists
    assert relgauge.correct("run").human_labels >= 99
    with pytest.raises(InputError, match="never replaced"):
        run(budget=500)
    with pytest.raises(InputError, match="never replaced"):
        relgauge.audit("run", size=300, seed=5)
    assert Path("run/audit.csv").read_bytes() == before


def test_the_size_for_a_width_is_said_beforehand():
    run()
    plan = relgauge.audit("run", width="2%")
    assert plan.size == 0
    assert not Path("run/audit.csv").exists()
    assert 0.0195 < relgauge.audit("run", size=plan.size_for_width).width <= 0.02
    assert relgauge.audit("run", width="0.001%").size_for_width is None


def test_a_sheet_without_its_pair_column_is_extended_with_its_labels():
    run()
    relgauge.audit("run", size=100)
    filled_sheet().drop("pair").with_columns(rater=pl.lit("vendor")).write_csv("run/audit.csv")
    before = relgauge.correct("run")
    relgauge.audit("run", size=150)
    assert relgauge.correct("run").delta == before.delta
    assert pl.read_csv("run/audit.csv")["rater"].count() == 100


def test_people_who_agree_so_far_leave_room_for_a_judge_that_is_rarely_fooled():
    run(PEOPLE.with_columns(pl.col("label") * 0.98 + 0.05), log=CONTROL.select("query", count=10_000))
    relgauge.audit("run", size=100)
    filled_sheet().write_csv("run/audit.csv")
    result, forecast = relgauge.correct("run"), relgauge.audit("run")
    assert result.ci_high - result.delta > 20 * result.se
    assert result.observations < 60
    assert forecast.width == pytest.approx((result.lift_high - result.lift_low) / 2, rel=0.2)


def test_the_corrected_interval_holds_the_truth_and_a_90_percent_one_would_not():
    at_95, at_90 = coverage(600, [0.05, 0.1], np.random.default_rng(0))
    assert at_90 < 0.93 <= at_95


def test_noise_in_peoples_labels_under_a_log_gives_no_verdict():
    verdicts = noise_verdicts(100, 150, np.random.default_rng(0), queries=50)
    assert verdicts["improved"] + verdicts["harmed"] <= 6


def test_several_raters_measure_their_own_noise_and_judge_error_0_turns_it_off():
    log = CONTROL.select(pl.col("query").unique().sort(), count=100_000 // pl.int_range(1, 401))
    run(log=log)
    relgauge.audit("run", size=300)
    one = relgauge.correct("run", human=PEOPLE)
    second = PEOPLE.with_columns(label=pl.when(pl.int_range(pl.len()) % 20 == 0).then(3).otherwise("label"))
    two = relgauge.correct("run", human=pl.concat([PEOPLE, second], how="vertical_relaxed"))
    run(log=log, judge_error=0)
    exact = relgauge.correct("run", human=PEOPLE)
    assert (exact.noise_sd, exact.delta) == (None, one.delta)
    assert 0 < two.noise_sd < one.noise_sd / 2
    assert one.ci_low < exact.ci_low


@pytest.mark.parametrize("size", range(40, 46))
def test_every_label_of_a_filled_audit_counts(size, saved):
    for total in (size, 2 * size + 1):
        plan = AuditPlan.new(saved, size).extended(size).extended(total)
        assert sorted(plan.audit(saved.graded.grades, total).audited.pairs()) == sorted(plan.sent)
        assert len(plan.sent) == total


@pytest.fixture(scope="module")
def saved():
    return run_in_memory(CONTROL, TREATMENT, FOOLED)


def test_an_audit_that_people_skipped_says_so():
    run()
    relgauge.audit("run", size=100)
    blank(filled_sheet(), pl.lit(True), "skip").write_csv("run/audit.csv")
    with pytest.raises(InputError, match=r"skipped every pair that they answered \(100\)"):
        relgauge.correct("run")
    assert not relgauge.audit("run").measured


def test_the_runs_scale_is_recorded_with_a_new_audit():
    on_0_8 = (pl.col("label").cast(pl.Int64) - 1) * 2
    run(FOOLED.with_columns(on_0_8), scale="0-8")
    assert "scale 0-8" in " ".join(relgauge.audit("run", size=200).summary().split())
    expected = relgauge.correct("run", human=PEOPLE, scale="1-5").delta
    filled_sheet().with_columns(on_0_8).write_csv("run/audit.csv")
    run()  # the audit keeps the scale that its raters were given
    for human in (None, PEOPLE.with_columns(on_0_8), "run/corrected-labels.csv"):
        assert relgauge.correct("run", human=human).delta == pytest.approx(expected)

    words = pl.col("label").replace(dict(zip("12345", ["Bad", "poor", "fair", "good", "best"], strict=True)))
    filled_sheet().with_columns(words).write_csv("run/audit.csv")
    relgauge.audit("run", size=200, scale="bad,poor,fair,good,best")
    assert relgauge.correct("run").delta == pytest.approx(expected)


def test_a_sheet_with_no_5_needs_a_scale_if_the_run_named_none():
    relgauge.compare(CONTROL, TREATMENT, items=catalogue(PEOPLE), judge=judge(), k=10, out="run")
    relgauge.audit("run", size=100)
    filled_sheet().with_columns(pl.col("label").cast(pl.Int64) // 2 + 1).write_csv("run/audit.csv")
    with pytest.raises(InputError, match="--scale 1-3"):
        relgauge.correct("run")
    assert relgauge.correct("run", scale="1-3").human_labels == 100


def test_only_evidence_clears_a_segment_that_failed_the_gate():
    """The treatment is far better, except that in one segment the judge finds its new results irrelevant."""
    control, treatment, people = shop(200, noise=(4, 0.5))
    small = pl.col("query").str.contains("0$")
    segments = control.select("query", kind=pl.when(small).then(pl.lit("shoes")).otherwise(pl.lit("rest"))).unique()
    in_treatment = pl.col("item_id").is_in(treatment.join(control, on="item_id", how="anti")["item_id"].implode())
    harmful = people.with_columns(label=pl.when(small & in_treatment).then(1).otherwise("label"))
    judged = relgauge.compare(control, treatment, judged=harmful, segments=segments, out="run")
    assert (judged.verdict, judged.passed) == ("improved", False)

    relgauge.audit("run", size=100)
    for options in ({"gate": True}, {"fail_on": "harmed"}):
        with pytest.raises(relgauge.GateFailed) as failure:
            relgauge.correct("run", human=harmful, **options)
    result = failure.value.result
    assert (result.verdict, result.uncleared) == ("improved", ["kind: shoes"])
    assert [segment.name for segment in result.segments if segment.harmed] == ["shoes"]
    assert "have not ruled it out" in Path("run/summary.md").read_text()

    relgauge.audit("run", size=1500)
    confirmed = relgauge.correct("run", human=harmful)
    assert (confirmed.passed, confirmed.uncleared) == (False, [])
    assert relgauge.correct("run", human=people, gate=True).passed


def test_an_audit_too_small_to_tell_does_not_lift_a_finding_of_harm():
    assert run(PEOPLE).verdict == "harmed"
    relgauge.audit("run", size=6)
    with pytest.raises(relgauge.GateFailed) as failure:
        relgauge.correct("run", human=PEOPLE, fail_on="harmed")
    assert (failure.value.result.verdict, failure.value.result.uncleared) == ("inconclusive", ["overall"])
    run()
    assert relgauge.correct("run", human=PEOPLE, fail_on="harmed").verdict == "inconclusive"


def test_people_are_not_asked_again_for_labels_that_the_run_had():
    known = PEOPLE.join(CONTROL, on=["query", "item_id"], how="semi")
    truth = relgauge.compare(CONTROL, TREATMENT, labels=PEOPLE, k=10)
    widths = []
    for folder, labels in (("alone", None), ("run", known)):
        relgauge.compare(CONTROL, TREATMENT, labels=labels, judged=FOOLED, k=10, out=folder)
        relgauge.audit(folder, size=200)
        result = relgauge.correct(folder, human=PEOPLE)
        widths.append(result.lift_high - result.lift_low)
    assert filled_sheet().join(known, on=["query", "item_id"]).is_empty()
    assert result.human_labels == 200
    assert result.ci_low < truth.delta < result.ci_high
    assert widths[1] < 0.9 * widths[0]
    relgauge.audit("run", size=10**6)
    assert relgauge.correct("run", human=PEOPLE).delta == pytest.approx(truth.delta)


def test_an_audits_answers_cannot_check_a_run_that_was_given_them():
    relgauge.compare(CONTROL, TREATMENT, judged=FOOLED, out="run")
    relgauge.audit("run", size=300)
    answers = relgauge.correct("run", human=PEOPLE).labels
    for folder in ("run", "new"):
        relgauge.compare(CONTROL, TREATMENT, labels=answers, judged=FOOLED, out=folder)
    with pytest.raises(InputError, match="no random check"):
        relgauge.correct("run", human=PEOPLE)
    plan = AuditPlan.new(open_run("new"), 0)
    assert plan.known[plan.queue.pairs[:300]].mean() < 0.3


def test_nor_a_judge_that_was_trained_on_them(monkeypatch):
    options = {"items": catalogue(PEOPLE), "budget": 300, "out": "run"}
    monkeypatch.setattr("relgauge.auditing.plan.trained_folder", Path)
    monkeypatch.setattr("relgauge.auditing.plan.trained_on", lambda folder, _: np.array([folder.name == "trained"]))
    relgauge.compare(CONTROL, TREATMENT, judge=judge(), **options)
    relgauge.audit("run", size=50)
    relgauge.compare(CONTROL, TREATMENT, judge=judge("trained"), **options)
    with pytest.raises(InputError, match="no random check"):
        relgauge.correct("run", human=PEOPLE)


def test_no_file_of_a_corrected_run_states_the_old_verdict_alone():
    folder = Path(relgauge.compare(CONTROL, TREATMENT, CONTROL, judged=FOOLED, out="run").treatments[0].out)
    relgauge.audit(folder, size=600)
    first, again = (relgauge.correct(folder, human=PEOPLE) for _ in range(2))
    assert (first.verdict, first.uncorrected.verdict) == ("harmed", "improved")
    assert again == first
    own, overview = (json.loads((path / "result.json").read_text()) for path in (folder, folder.parent))
    for result in (own, overview["treatments"][0]):
        assert (result["verdict"], result["corrected"]["verdict"]) == ("improved", "harmed")
    assert overview["corrected"] == [result["corrected"]["file"]]
    assert json.loads(Path("run", result["corrected"]["file"]).read_text())["verdict"] == "harmed"
    assert "corrected" not in overview["treatments"][1]
    assert all("harmed" in (path / "summary.md").read_text()[:300] for path in (folder, folder.parent))
    assert not list(Path("run").rglob("*before*"))


def test_raters_are_told_when_they_can_stop():
    run()
    relgauge.audit("run", size=2000, until="verdict")
    sheet, opened = filled_sheet(), open_run("run")
    assert not check_stopping(opened).can_stop
    for labelled in range(100, 2001, 100):
        blank(sheet, pl.int_range(pl.len()) >= labelled).write_csv("run/audit.csv")
        if (stopping := check_stopping(opened)).can_stop:
            break
    result = relgauge.correct("run")
    assert (result.verdict, result.can_stop) == ("harmed", True)
    assert result.human_labels <= labelled < 1000
    assert "harm" not in stopping.message


def test_stopping_early_finds_no_effect_where_there_is_none():
    rng = np.random.default_rng(0)
    verdicts, _ = stopped_verdicts(simulated_run(150, rng), 0, 30, rng)
    assert verdicts["improved"] + verdicts["harmed"] <= 3


def test_the_sheet_shows_the_text_that_the_judge_read():
    items = catalogue(PEOPLE).with_columns(market=pl.lit(None, pl.String))
    items = pl.concat([items.with_columns(title=pl.lit("nur auf Deutsch"), market=pl.lit("de")), items])
    arms = (arm.with_columns(market=pl.lit("fr")) for arm in (CONTROL, TREATMENT))
    relgauge.compare(*arms, items=items, judge=judge(), k=10, out="run")
    relgauge.audit("run", size=20)
    assert (
        pl.read_csv("run/audit.csv")
        .select(pl.col("title").str.ends_with(pl.col("item_id")).all(ignore_nulls=False))
        .item()
    )
