from pathlib import Path

import polars as pl
import pytest
from experiments import shop

import relgauge
from relgauge import InputError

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
    expected = relgauge.audit("run", size=600)
    result = relgauge.correct("run", human=PEOPLE)
    assert (judged.verdict, result.uncorrected.verdict, result.verdict, result.whose) == (
        "improved",
        "improved",
        "harmed",
        "people",
    )
    assert result.ci_low < truth < result.ci_high
    assert 0 < result.bias.ci_low < judged.delta - truth < result.bias.ci_high
    assert 599 <= result.human_labels <= 600
    assert (result.lift_high - result.lift_low) / 2 == pytest.approx(expected.width, rel=0.35)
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
