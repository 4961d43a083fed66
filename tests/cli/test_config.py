"""relgauge.toml gives defaults, and the caller's own options win."""

import json
import pickle
from pathlib import Path

import pytest
from experiments import shop

import relgauge
from relgauge import InputError
from relgauge.cli import main
from relgauge.common.signatures import options_of
from relgauge.jobs import config

ARMS = ["team/control.csv", "team/treatment.csv"]


@pytest.fixture
def team():
    Path("team").mkdir()
    for name, table in zip(("control", "treatment", "grades"), shop(noise=(1, 2)), strict=True):
        table.rename({"item_id": "our_code"}).write_csv(f"team/{name}.csv")
    Path("team/relgauge.toml").write_text('labels = "grades.csv"\nk = 10\ngate = true\n[columns]\nitem_id = "our_code"')


def passed_to(command, toml, monkeypatch, **given):
    """The options with which the command's function would be called."""
    real, calls = config.job, []

    def spy(*_, **options):
        calls.append(options)

    spy.__wrapped__ = real(command)
    Path("relgauge.toml").write_text(toml)
    with monkeypatch.context() as patch:
        patch.setattr(config, "job", lambda name: spy if name == command else real(name))
        config.with_config(command, relgauge.COMMANDS)(**given)
    return calls[0]


def test_a_whole_comparison_from_two_file_names(team, monkeypatch, capsys):
    monkeypatch.chdir("team")
    assert main(["compare", "control.csv", "treatment.csv", "--json"]) == 3
    printed = capsys.readouterr()
    assert json.loads(printed.out)["k"] == 10
    assert "From relgauge.toml: labels = grades.csv; k = 10; gate = true; columns = item_id=our_code." in printed.err
    assert main(["compare", "control.csv", "treatment.csv", "--no-gate"]) == 0
    assert main(["compare", "control.csv", "treatment.csv", "--no-config"]) == 2
    assert relgauge.compare("control.csv", "treatment.csv", k=5, gate=False).k == 5


def test_paths_start_at_the_file(team, monkeypatch):
    assert main(["compare", *ARMS, "--config", "team/relgauge.toml"]) == 3
    Path("team/ours").mkdir()
    for judge, expected in [("ours", "team/ours"), ("org/model", "org/model"), ("http://h/v1", "http://h/v1")]:
        Path("team/other.toml").write_text(f'judge = "{judge}"\nitems = "~/items.csv"\nmargin = "1%"')
        found = passed_to("compare", "", monkeypatch, config="team/other.toml")
        assert found == {"judge": expected, "items": str(Path.home() / "items.csv"), "margin": "1%"}


@pytest.mark.parametrize(
    ("toml", "given", "expected"),
    [
        ('log = "l"\nk = 5', {"sample": "s"}, {"sample": "s", "k": 5}),
        ("budget = 9", {"mde": "1%"}, {"mde": "1%"}),
        ('log = "l"', {"log": None}, {"log": None}),
        ('log = "l"', {"sample": None}, {"log": "l", "sample": None}),
        ('judge = "a"', {"labels": "l"}, {"judge": "a", "labels": "l"}),
        ('judge = "a"\nprecision = "int8"\nguideline = "g"', {"judge": "b"}, {"judge": "b", "guideline": "g"}),
        ('judge = "a"\nguideline = "g"', {"judge": "default"}, {"judge": "default"}),
        ('judge = "a"\nprecision = "int8"', {"judge": "a"}, {"judge": "a", "precision": "int8"}),
        ('k = 5\nlog = "l"\n[compare]\nk = 7\nsample = "s"\n[collect]\nk = 9', {}, {"k": 7, "sample": "s"}),
        (
            'image-size = 64\ncolumns = "query=q,text=a,b"',
            {"columns": {"text": "c"}},
            {"image_size": 64, "columns": ["query=q", "text=c"]},
        ),
    ],
)
def test_the_callers_options_win(toml, given, expected, monkeypatch):
    assert passed_to("compare", toml, monkeypatch, **given) == expected


def test_a_key_reaches_only_the_commands_in_which_it_means_the_same(monkeypatch):
    toml = 'items = "catalogue.csv"\njudge = "ours"\nout = "run"\nk = 10\nepochs = 2'
    generative = 'judge = "ours"\nguideline = "g"\nimage_size = 64'
    assert passed_to("validate", generative, monkeypatch, judge=["default"]) == {"judge": ["default"]}
    assert passed_to("train", generative, monkeypatch, base="default", items="i", out="o").keys() == {
        "base",
        "items",
        "out",
    }
    assert passed_to("audit", "seed = 3", monkeypatch) == {}
    assert passed_to("store", toml, monkeypatch) == {}
    assert passed_to("demo", toml, monkeypatch) == {}
    assert passed_to("label", toml, monkeypatch) == {"items": "catalogue.csv", "judge": "ours"}
    assert passed_to("collect", toml, monkeypatch, engine="e", out="o") == {"k": 10, "engine": "e", "out": "o"}


@pytest.mark.parametrize(
    ("toml", "message"),
    [
        ('lables = "x"', "no option lables. Did you mean labels?"),
        ("[comapre]\nk = 1", "Did you mean compare?"),
        ("[label]\nmargin = 1", r"\[label\]: `relgauge label` has no option margin"),
        ("size = 300", r"Put it under \[sample\] or"),
        ('gate = "false"', "gate takes true or false"),
        ("k = true", "k takes a whole number"),
        ('absent = "drop"', 'takes "bound" or'),
        ("scale = 3", "scale takes text in quotes"),
        ("image-size = 1\nimage_size = 2", "one option"),
        ("scale = 0-3", "cannot read relgauge.toml: .*line 1"),
    ],
)
def test_a_bad_file_is_refused(toml, message):
    Path("relgauge.toml").write_text(toml)
    with pytest.raises(InputError, match=message):
        relgauge.compare("a.csv", "b.csv")


def test_secrets_are_not_repeated(monkeypatch, capsys):
    toml = '\ufeffjudge = "https://me:hunter2@host/v1?key=hunter2"\nheaders = "Authorization: hunter2"'
    assert passed_to("compare", toml, monkeypatch)["headers"] == ["Authorization: hunter2"]
    assert "judge = https://host/v1; headers = (not shown)" in capsys.readouterr().err


def test_the_functions_keep_their_signatures_and_can_be_pickled():
    assert options_of(relgauge.compare) == options_of(config.job("compare"))
    assert pickle.loads(pickle.dumps(relgauge.compare)) is relgauge.compare
    with pytest.raises(InputError, match="give --items"):
        relgauge.label("pairs.csv")
