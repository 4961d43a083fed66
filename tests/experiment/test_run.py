import json
import shutil
import subprocess
import sys
from pathlib import Path

import polars as pl
import pytest
from experiments import catalogue, judge, shop

import relgauge
from relgauge import InputError
from relgauge.analysis.run import open_run
from relgauge.cli import main

FILES = ["control.csv", "treatment.csv", "--labels", "grades.csv", "--k", "10"]


@pytest.fixture
def files():
    for name, table in zip(("control", "treatment", "grades"), shop(noise=(1, 2)), strict=True):
        table.write_csv(f"{name}.csv")


def test_exit_statuses_and_json(files, capsys):
    assert main(["compare", *FILES, "--json", "--out", "run"]) == 0
    printed = json.loads(capsys.readouterr().out)
    assert printed == json.loads(Path("run/result.json").read_text())
    assert (printed["verdict"], printed["seed"], len(printed["inputs"]["control"])) == ("harmed", 0, 64)
    assert main(["compare", *FILES, "--gate"]) == 3
    assert "Verdict: harmed" in capsys.readouterr().out
    assert main(["compare", *FILES, "--gate", "--margin", "50%"]) == 0
    assert main(["compare", "nowhere.csv", *FILES[1:]]) == 2
    assert "nowhere.csv: no such file" in capsys.readouterr().err


@pytest.mark.parametrize("command", relgauge.COMMANDS)
def test_every_command_has_help(command, capsys):
    with pytest.raises(SystemExit, match="0"):
        main([command, "--help"])
    assert "--json" in capsys.readouterr().out


def test_labels_alone_need_no_torch(files):
    script = f"import sys; from relgauge.cli import main; main({['compare', *FILES, '--out', 'run']}); "
    subprocess.run([sys.executable, "-c", script + "assert 'torch' not in sys.modules"], check=True)


@pytest.mark.parametrize("budget", [None, 300])
def test_a_run_opens_as_it_was_written(budget):
    control, treatment, labels = shop()
    options = {"items": catalogue(labels), "judge": judge(), "budget": budget, "judge_error": 0}
    result = relgauge.compare(control, treatment, out="run", **options)
    found = open_run("run").graded.effect(0.05)
    assert (found.delta, found.ci_low) == (result.delta, result.ci_low)
    again = relgauge.compare(control, treatment, labels="run/labels.csv", budget=budget)
    assert again.delta == pytest.approx(result.delta)
    assert pl.read_csv("run/queries.csv").height == 200


def test_a_run_replaces_nothing_but_a_run(files):
    Path("mine/state").mkdir(parents=True)
    Path("mine/labels.csv").write_text("precious")
    assert main(["compare", *FILES, "--out", "mine"]) == 2
    assert Path("mine/labels.csv").read_text() == "precious"
    assert [main(["compare", *FILES, "--out", "run"]) for _ in range(2)] == [0, 0]
    assert main(["compare", *FILES[:3], "run/labels.csv", "--out", "run"]) == 2
    assert main(["compare", "control.csv", *FILES, "--out", "run"]) == 0
    assert not Path("run/labels.csv").exists() and not Path("run/state/run.json").exists()
    assert [main(["compare", "control.csv", *FILES, "--out", "several"]) for _ in range(2)] == [0, 0]
    with pytest.raises(InputError, match="name one, such as several/1-control"):
        open_run("several")


def test_a_rerun_keeps_hand_edits_and_a_failed_one_keeps_everything(files):
    def snapshot():
        return {path: path.read_bytes() for path in Path("run").rglob("*.*") if path.suffix != ".lock"}

    pl.read_csv("grades.csv").select("item_id", title="item_id").unique().write_csv("items.csv")
    assert main(["compare", *FILES, "--out", "run"]) == 0
    with Path("run/labels.csv").open("a") as labels:
        labels.write("my query,my item,5\n")
    before = snapshot()
    assert main(["compare", *FILES, "--out", "run", "--items", "items.csv", "--headers", "oops"]) == 2
    assert snapshot() == before
    assert main(["compare", *FILES, "--out", "run"]) == 0
    assert [path.read_bytes() for path in Path("run").glob("*before*")] == [before[Path("run/labels.csv")]]


def test_a_rerun_over_a_run_of_version_0_2_keeps_its_audit_and_its_files():
    released = Path(__file__).parents[1] / "released/0.2"
    shutil.copytree(released / "run", "run")
    arms = [released / "control.csv", released / "treatment.csv"]
    with pytest.raises(InputError, match="holds an audit"):
        relgauge.compare(*arms, arms[0], labels=released / "run/labels.csv", k=3, out="run")
    relgauge.compare(*arms, labels=released / "run/labels.csv", k=3, out="run")
    assert not Path("run/corrected.json").exists()
    kept = {path.read_bytes() for path in Path("run").glob("*.*")}
    assert all(path.read_bytes() in kept for path in (released / "run").glob("*.*"))
    assert relgauge.correct("run").human_labels == 40


def test_a_correction_cannot_land_in_a_newer_run(files):
    main(["compare", *FILES, "--out", "run"])
    opened = open_run("run")
    main(["compare", *FILES, "--out", "run"])
    with pytest.raises(InputError, match="replaced by a newer run"), opened.amended():
        pass


def test_a_damaged_or_newer_run_is_named(files):
    main(["compare", *FILES, "--out", "run"])
    Path("run/state/slots.parquet").write_bytes(b"cut")
    with pytest.raises(InputError, match="damaged"):
        open_run("run")
    Path("run/state/run.json").write_text('{"format": 99}')
    with pytest.raises(InputError, match="newer relgauge"):
        open_run("run")


def test_a_judges_own_table_counts_by_its_scores_and_is_checked_for_spread():
    control, treatment, labels = shop(noise=(1, 2))
    table = labels.with_columns(p1=0.2, p2=0.2, p3=0.2, p4=0.2, p5=0.2, score="label", label=3)
    assert relgauge.compare(control, treatment, labels=table, k=10).verdict == "harmed"
    flat = table.with_columns(pl.col("score") / 100 + 3)
    blind = relgauge.compare(treatment, control, labels=flat, k=10, judge_error=0)
    assert (blind.verdict, blind.ci_low > 0) == ("inconclusive", True)


def test_label_and_train_guard_their_inputs():
    pairs = pl.DataFrame({"query": ["19330", "19331"], "item_id": ["a", "b"], "label": [1, 5]})
    items = pl.DataFrame({"item_id": ["a", "b"], "image": ["http://one.invalid/a.png", "http://two.invalid/b.png"]})
    with pytest.raises(InputError, match="look like ids"):
        relgauge.train(pairs, items=items, out="judge")
    options = {"items": items, "judge": judge(image_size=64), "show": 1}
    with pytest.raises(InputError, match="not both"):
        relgauge.label(pairs, out="labels.csv", **options)
    with pytest.raises(InputError, match="images are on 2 hosts"):
        relgauge.label(pairs.with_columns(query=pl.lit("hat")), headers=["Authorization: Bearer x"], **options)
