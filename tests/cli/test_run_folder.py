"""A run's folder is wholly the old run or wholly the new one, and nothing of the user's in it is lost."""

import errno
import itertools
import json
import os
import shutil
import subprocess
import sys
import threading
from pathlib import Path

import pytest

from relgauge import InputError
from relgauge.analysis.run_folder import amendment, new_run, read_whole, run_lock
from relgauge.common import folders
from relgauge.common.files import write_text

RUN = Path("run")
NAMES = ["result.json", "labels.csv", "state/run.json"]
THEIRS = {"answers.jsonl": "an answer\n", "notes/monday.txt": "a note\n", "state/human.csv": "a copy\n"}


def write(version, out=RUN):
    with new_run(out) as draft:
        for name in [*NAMES, f"only-{version}.txt"]:
            write_text(draft.path / name, str(version))


def contents(folder=RUN):
    names = [name for name in folders.files_in(folder) if not name.endswith((".lock", "written.json"))]
    return {name: (folder / name).read_text() for name in names}


def whole(version):
    return dict.fromkeys([*NAMES, f"only-{version}.txt"], f"{version}\n") | THEIRS


@pytest.fixture
def old():
    write(0)
    for name, text in THEIRS.items():
        write_text(RUN / name, text.strip())


@pytest.fixture(params=["exchange", "renames"])
def method(request, monkeypatch):
    if request.param == "renames":
        monkeypatch.setattr(folders, "_exchange", lambda *_: False)
    return request.param


def test_a_rerun_replaces_its_own_files_and_keeps_the_folder(old, method):
    RUN.chmod(0o750)
    (RUN / "latest").symlink_to("notes")
    before = RUN.stat()
    write(1)
    assert contents() == whole(1)
    assert (RUN.stat().st_ino, RUN.stat().st_mode) == (before.st_ino, before.st_mode)
    assert (RUN / "latest").is_symlink()
    assert not list(Path().glob(".*draft"))


def test_an_edited_file_is_kept(old, method, capsys):
    for version in (1, 2):
        (RUN / "labels.csv").write_text(f"edit {version}")
        write(version)
    write(3)
    assert contents() == whole(3) | {"labels-before-1.csv": "edit 1", "labels-before-2.csv": "edit 2"}
    assert "labels.csv was edited, so it is kept as run/labels-before-1.csv" in capsys.readouterr().err


def fail_at(step, monkeypatch, error, *, lasting=False):
    """Make the file system's nth change fail."""
    calls = itertools.count()
    for owner, name in [(os, "replace"), (os, "rename"), (os, "link"), (os, "mkdir"), (Path, "write_text")]:

        def failing(*args, real=getattr(owner, name), **options):  # noqa: B008
            if (call := next(calls)) == step or (lasting and call > step):
                raise error
            return real(*args, **options)

        monkeypatch.setattr(owner, name, failing)
    return calls


@pytest.mark.parametrize(
    ("method", "lasting"), [("exchange", False), ("renames", False), ("renames", True)], indirect=["method"]
)
def test_a_failure_at_each_step_leaves_one_whole_run(old, method, lasting):
    shutil.copytree(RUN, "start")
    outcomes = []
    for step in itertools.count():
        shutil.rmtree(RUN)
        shutil.copytree("start", RUN)
        with pytest.MonkeyPatch.context() as patch:
            calls = fail_at(step, patch, OSError(errno.ENOSPC, "No space left on device"), lasting=lasting)
            try:
                write(1)
                outcomes.append(1)
            except OSError:
                outcomes.append(0)
        if lasting and method == "renames":  # not even the undo works, so the next reader completes the journal
            assert read_whole(RUN, contents) in (whole(0), whole(1))
        else:
            assert contents() == whole(outcomes[-1])
        if next(calls) <= step:
            break
    assert outcomes.count(0) > 2 * len(NAMES) and outcomes[-1] == 1


def test_a_kill_at_any_moment_leaves_one_whole_run(old, method):
    """Children are forked from a new process, since the tests' own has threads."""
    script = f"""
import itertools, os, random, signal, sys, time
sys.path.insert(0, {str(Path(__file__).parent)!r})
from test_run_folder import *
if {method == "renames"}:
    folders._exchange = lambda *_: False
rng, seen = random.Random(0), set()
for trial in range(30):
    ready, written = os.pipe()
    if not (child := os.fork()):
        for version in itertools.count(trial * 1000):
            write(version)
            os.write(written, b".")
    os.close(written)
    assert os.read(ready, 1)
    time.sleep(rng.uniform(0, 0.02))
    os.kill(child, signal.SIGKILL)
    assert os.waitpid(child, 0)[1] == signal.SIGKILL
    found = read_whole(RUN, contents) if {method == "renames"} else contents()
    found = {{name: text for name, text in found.items() if not name.startswith(".relgauge-draft")}}
    seen.add(version := int(found["result.json"]))
    assert found == whole(version), found
assert len(seen) == 30
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_answers_that_are_saved_during_reruns_are_all_kept(old, method):
    def answer():
        for number in range(150):
            with run_lock(RUN):
                with (RUN / "overrides.jsonl").open("a") as journal:
                    journal.write(f"{number}\n")
                write_text(RUN / "human.csv", str(number))

    (rater := threading.Thread(target=answer)).start()
    for version in itertools.takewhile(lambda n: n < 3 or rater.is_alive(), itertools.count(1)):
        write(version)
    rater.join()
    assert (RUN / "overrides.jsonl").read_text().split() == [str(n) for n in range(150)]
    assert (RUN / "human.csv").read_text() == "149\n"


def test_a_file_saved_while_the_copy_stands_in_is_kept(old, monkeypatch):
    exchange = folders._exchange

    def saving(*paths):
        monkeypatch.setattr(folders, "_exchange", exchange)
        done = exchange(*paths)
        write_text(RUN / "notes/monday.txt", "saved again")
        write_text(RUN / "new.txt", "new")
        return done

    monkeypatch.setattr(folders, "_exchange", saving)
    write(1)
    assert contents() == whole(1) | {"notes/monday.txt": "saved again\n", "new.txt": "new\n"}


def test_a_second_run_into_one_folder_is_refused():
    with new_run(RUN) as first:
        write_text(first.path / "result.json", "first")
        with pytest.raises(InputError, match="another relgauge command is writing to run"):
            write(2)
    assert contents() == {"result.json": "first\n"}


def test_a_failed_first_run_leaves_nothing():
    before = set(Path().iterdir())
    with pytest.raises(InputError, match="bad"), new_run(RUN):
        raise InputError("bad")
    assert set(Path().iterdir()) == before


def test_the_working_directory_and_a_link_can_be_the_folder(old, monkeypatch):
    Path("latest").symlink_to(RUN)
    write(1, "latest")
    assert Path("latest").is_symlink() and contents() == whole(1)
    monkeypatch.chdir(RUN)
    write(2, ".")
    assert contents(Path()) == whole(2)


def test_an_amendment_goes_with_its_run(old):
    with amendment(RUN) as draft:
        for name in ("corrected.json", "result.json"):
            write_text(draft.path / name, "corrected")
    assert contents() == whole(0) | dict.fromkeys(["corrected.json", "result.json"], "corrected\n")
    write(1)
    assert contents() == whole(1)


def test_treatments_of_the_old_run_go_unless_people_labelled_them():
    def several(*names):
        with new_run(RUN) as draft:
            write_text(draft.path / "state/treatments.json", json.dumps(names))
            for part in draft.parts(names):
                write_text(part.path / "state/run.json", "{}")
                write_text(part.path / "result.json", "-".join(names))

    several("a", "b", "c")
    write_text(RUN / "3-c/state/audit.json", "{}")
    several("a", "d")
    assert sorted(path.name for path in RUN.iterdir()) == ["1-a", "2-d", "3-c", "state"]
    assert [contents()[f"{name}/result.json"] for name in ("1-a", "3-c")] == ["a-d\n", "a-b-c\n"]


def test_a_reader_never_sees_half_of_each_run(old):
    def read(folder):
        first = (folder / "result.json").read_text()
        if first == "0\n":
            write(1)
        return first, (folder / "labels.csv").read_text()

    assert read_whole(RUN, read) == ("1\n", "1\n")
