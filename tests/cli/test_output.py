"""--out replaces only what the same command wrote and nobody changed."""

import errno
import resource
import shutil
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import polars as pl
import pytest

from relgauge import InputError
from relgauge.cli import main
from relgauge.demo_shop.shop import write_shop
from relgauge.tables.output import claim_output
from relgauge.tables.write import write_table

RELEASED = Path(__file__).parents[1] / "released/0.2"
FORMATS = ["csv", "parquet", "xlsx", "jsonl", "json", "csv.gz"]


def label(out, score, command="label"):
    table = pl.DataFrame({"query": ["hat"], "item_id": ["a"], "label": [3], "score": [score]})
    claim_output(out, command, columns=["label", "score"]).write_table(table)


def visible(folder="out"):
    return sorted(path.name for path in Path(folder).iterdir() if not path.name.startswith("."))


@pytest.mark.parametrize("suffix", FORMATS)
def test_own_output_is_replaced_and_any_other_is_kept(suffix, monkeypatch, tmp_path):
    out = Path(f"out/labels.{suffix}")
    label(out, 3.1)
    monkeypatch.setenv("RELGAUGE_HOME", str(tmp_path / "fresh"))
    label(out, 3.2)
    assert visible() == [out.name]
    shutil.rmtree("out/.relgauge-hashes")  # as version 0.2 left it
    unrecorded = out.read_bytes()
    label(out, 3.3)
    assert Path(f"out/labels-before-1.{suffix}").read_bytes() == unrecorded != out.read_bytes()


def test_an_edit_is_kept_and_the_same_bytes_are_not(capsys):
    out = Path("out/labels.csv")
    label(out, 3.1)
    shutil.rmtree("out/.relgauge-hashes")
    label(out, 3.1)
    assert visible() == ["labels.csv"]
    out.write_text(edited := out.read_text().replace(",3,", ",5,"))
    label(out, 3.1)
    assert Path("out/labels-before-1.csv").read_text() == edited
    assert "is kept as" in capsys.readouterr().err


def test_peoples_labels_are_refused_before_any_work():
    Path("human.csv").write_text("query,item_id,label\nhat,a,5\n")
    label("annotated.csv", 5.0, "annotate")
    for out in ("human.csv", "annotated.csv"):
        with pytest.raises(InputError, match="was not written by `relgauge label`"):
            claim_output(out, "label", columns=["label", "score"])
    with pytest.raises(InputError, match="was not written by `relgauge export`"):
        claim_output("human.csv", "export", starts=r"\S+ 0 ")
    with pytest.raises(InputError, match="also uses"):
        claim_output("human.csv", "export", ["other.csv", "human.csv"])


def test_an_empty_file_a_link_and_permissions():
    Path("private.csv").touch(0o600)
    Path("link.csv").symlink_to("private.csv")
    label("link.csv", 3.1)
    assert Path("link.csv").is_symlink() and "3.1" in Path("private.csv").read_text()
    assert Path("private.csv").stat().st_mode & 0o777 == 0o600


@contextmanager
def full_disk(room):
    """No file can grow past this size."""
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (room, limits[1]))
    try:
        with pytest.raises(OSError) as raised:
            yield raised
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


@pytest.mark.parametrize("suffix", FORMATS)
def test_a_full_disk_names_the_file_and_keeps_the_old_one(suffix):
    out = Path(f"out/big.{suffix}")
    write_table(pl.DataFrame({"a": [1]}), out)
    old = out.read_bytes()
    with full_disk(20_000) as raised:
        write_table(pl.DataFrame({"a": np.random.default_rng(0).random(5000)}), out)
    assert (raised.value.errno, raised.value.filename) == (errno.EFBIG, str(out))
    assert out.read_bytes() == old and len(list(Path("out").iterdir())) == 1


def test_a_full_disk_leaves_no_half_of_an_image_in_the_demo():
    with full_disk(1000):
        write_shop(Path("shop"))
    assert not list(Path("shop/images").iterdir())


@pytest.mark.parametrize(
    "line",
    [
        "label arm.csv --items items.csv --out human.csv",
        "collect arm.csv --engine engine.toml --out human.csv",
        "collect arm.csv --engine engine.toml --out new.csv --items human.csv",
        "sample arm.csv --size 2 --out human.csv",
        "export labels labels.csv --to trec --out human.csv",
        "export labels labels.csv --to quepid --out human.csv",
        "evaluate arm.csv --labels labels.csv --out human.csv",
        "evaluate arm.csv --labels labels.csv --out .",
        "compare arm.csv arm.csv --labels human.csv --out .",
        "validate labels.csv --judged labels.csv --out human.csv",
        "train labels.csv --items items.csv --base default --out .",
        "history old --out human.csv",
        "demo --out .",
    ],
)
def test_no_command_replaces_peoples_labels(line, capsys):
    shutil.copytree(RELEASED / "run", "old")
    for name, source in {"arm": "control", "items": "items", "labels": "labels", "human": "labels"}.items():
        shutil.copy(RELEASED / f"{source}.csv", f"{name}.csv")
    before = {path: path.read_bytes() for path in Path().glob("*.*")}
    assert main(line.split()) == 2
    assert "--out" in capsys.readouterr().err
    assert {path: path.read_bytes() for path in Path().glob("*.*")} == before
