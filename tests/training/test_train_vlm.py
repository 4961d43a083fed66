"""`train` on a tiny random Qwen3-VL, through the real code."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import polars as pl
import pytest
import torch
from peft import PeftModel
from PIL import Image
from safetensors.torch import load_file
from tiny_vlms import picture, plain_qwen_logits, save_llava
from transformers import AutoModelForImageTextToText, AutoTokenizer

import relgauge
from relgauge.common.errors import InputError
from relgauge.judges.choose import choose_judge
from relgauge.judges.folder import read_manifest, trained_on
from relgauge.judges.protocol import Case
from relgauge.judges.vlm.reader import Reader
from relgauge.judges.vlm.wording import Wording
from relgauge.tables.labels import read_labels
from relgauge.training.checkpoints import CheckpointFolder
from relgauge.training.vlm import fit, items
from relgauge.training.vlm.optimiser import Optimiser

CASES = [Case({}, picture(99, (64, 64), "red"), ["red", "blue"]), Case({"title": ["Shoe"]}, None, ["green"])]


def options(colours, **changes):
    files = {"items": colours / "items.csv", "holdout": colours / "holdout.csv", "base": colours / "qwen"}
    return files | {"scale": "0-3", "image_size": 64, "precision": "float32", "epochs": 0.5, "out": "judge"} | changes


def train(colours, **changes):
    return relgauge.train(colours / "labels.csv", **options(colours, **changes))


def chances(folder):
    return choose_judge(folder, precision="float32").load().grade(CASES)


@pytest.fixture(scope="module")
def trained(colours, tmp_path_factory):
    """The result, the logits that training ended with, and the folder of the judge and its merged copy."""
    folder, fitted, real = tmp_path_factory.mktemp("trained"), [], fit.fit
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("RELGAUGE_HOME", str(folder / "home"))
        patch.setattr(fit, "fit", lambda task: fitted.append((task.held_out, real(task))) or fitted[0][1])
        result = train(colours, epochs=25, learning_rate=2e-3, out=folder / "judge", merged=folder / "merged")
    return result, *fitted[0], folder


@pytest.fixture(scope="module")
def short(colours, tmp_path_factory):
    """The probabilities after a few undisturbed steps."""
    folder = tmp_path_factory.mktemp("short")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("RELGAUGE_HOME", str(folder / "home"))
        train(colours, out=folder / "judge")
        return chances(folder / "judge")


def test_it_learns_a_task_that_needs_the_picture(trained, colours):
    result, _, _, folder = trained
    assert (result.pairs, result.held_out, result.accuracy) == (81, 27, 1)
    labels = relgauge.label(colours / "holdout.csv", items=colours / "items.csv", judge=folder / "judge").labels
    assert labels["label"].to_list() == (pl.read_csv(colours / "holdout.csv")["label"] * 4 // 3 + 1).to_list()
    assert trained_on(folder / "judge", [("red", "0"), ("red", "35")]).tolist() == [True, False]
    assert sorted(path.name for path in folder.glob("*") if path.name != "home") == ["judge", "merged"]


def test_the_labels_that_are_written_are_those_that_are_validated(trained, colours, tmp_path):
    judge = shutil.copytree(trained[-1] / "judge", tmp_path / "judge")
    stored = json.loads((judge / "relgauge.json").read_text())
    stored["stretch"] |= {"centre": 9.0, "factor": 1.5}  # so that no label is the likeliest grade by chance
    (judge / "relgauge.json").write_text(json.dumps(stored))
    labels = relgauge.label(colours / "holdout.csv", items=colours / "items.csv", judge=judge, out="judged.csv").labels
    assert set(labels["label"]) <= {1, 2, 4} and labels["score"].max() > 4.5
    assert read_labels("judged.csv")["score"].max() > 4.5
    found = relgauge.validate(colours / "holdout.csv", judge=judge, items=colours / "items.csv", scale="0-3").judges[0]
    assert np.sum(found.confusion, axis=0).tolist() == [(labels["label"] == grade).sum() for grade in (1, 2, 4, 5)]


def test_a_moved_judge_gives_the_logits_that_training_ended_with(trained, tmp_path):
    _, held_out, fitted, folder = trained
    moved = shutil.copytree(folder / "judge", tmp_path / "moved")
    spec = choose_judge(moved, precision="float32")
    np.testing.assert_allclose(spec.load().scorer.logits(list(held_out.cases(64))), fitted.logits, atol=1e-4)
    assert spec.fingerprint == choose_judge(folder / "judge", precision="float32").fingerprint
    assert len({path.stat().st_mode for path in moved.rglob("*.*")}) == 1
    assert {path.suffix for path in moved.rglob("*.*")} <= {".json", ".safetensors", ".md", ".jinja"}


def test_the_merged_model_answers_in_plain_transformers(trained, colours):
    merged = trained[-1] / "merged"
    manifest, image = read_manifest(merged), Image.open(colours / "35.png")
    model = AutoModelForImageTextToText.from_pretrained(merged)
    labels = AutoTokenizer.from_pretrained(merged).convert_tokens_to_ids(list("1245"))
    logits = choose_judge(trained[-1] / "judge", precision="float32").load().scorer.logits([Case({}, image, ["blue"])])
    after = f"Query: blue\n{manifest.settings['question']}"
    plain = plain_qwen_logits(merged, model, manifest.guideline + "\n", image, after).softmax(0)
    np.testing.assert_allclose(plain[labels], torch.tensor(logits[0] / manifest.temperature).softmax(0), atol=1e-4)
    np.testing.assert_allclose(chances(merged), chances(trained[-1] / "judge"), atol=1e-4)


def test_a_server_asks_the_merged_model_in_the_words_that_it_learned(trained):
    usual, merged = Wording(), trained[-1] / "merged"
    parts = [{"type": "text", "text": text} for text in (usual.guideline + "\n", f"Query: green\n{usual.question}")]
    served = AutoTokenizer.from_pretrained(merged).apply_chat_template(
        [{"role": "user", "content": parts}], tokenize=False
    )
    assert served.strip() == choose_judge(merged).load().explain(Case({}, None, ["green"]))[0].strip()


def test_peft_reads_the_adapter(trained, colours):
    base = AutoModelForImageTextToText.from_pretrained(colours / "qwen")
    theirs = PeftModel.from_pretrained(base, trained[-1] / "judge").merge_and_unload()
    ours = AutoModelForImageTextToText.from_pretrained(trained[-1] / "merged")
    torch.testing.assert_close(theirs.model.state_dict(), ours.model.state_dict())


def test_full_fine_tuning_changes_every_layer(colours):
    result = train(colours, full=True, learning_rate=1e-3)
    before, after = load_file(colours / "qwen" / "model.safetensors"), load_file("judge/layers.safetensors")
    assert set(after) == {name for name in before if "language_model.layers" in name}
    assert not any(torch.equal(before[name], weight) for name, weight in after.items())
    scores = relgauge.label(colours / "holdout.csv", items=colours / "items.csv", judge="judge", precision="float32")
    truth = pl.read_csv(colours / "holdout.csv")["label"]
    assert relgauge.stats.agreement.tau_c(truth, scores.labels["score"]) == pytest.approx(result.tau_c, abs=0.01)


def test_sixteen_bits_learn_what_thirty_two_do(colours, short):
    train(colours, precision="bfloat16")
    np.testing.assert_allclose(chances("judge"), short, atol=0.05)


def test_a_stopped_run_resumes_to_the_same_judge(colours, short, monkeypatch, capsys):
    advance = Optimiser.advance

    def stopping(optimiser, pairs):
        if optimiser.step == 4:
            raise KeyboardInterrupt
        advance(optimiser, pairs)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Optimiser, "advance", stopping)
        train(colours)
    assert not Path("judge").exists()
    train(colours)
    assert "Resuming after step 3 of 6" in capsys.readouterr().err
    np.testing.assert_allclose(chances("judge"), short, atol=1e-6)


def test_a_full_disk_and_a_full_gpu_change_nothing(colours, short, monkeypatch, capsys):
    states = Reader.states

    def only_if_frugal(reader, *arguments, recompute=False):
        if torch.is_grad_enabled() and not recompute:
            raise torch.OutOfMemoryError
        return states(reader, *arguments, recompute=recompute)

    monkeypatch.setattr(Reader, "states", only_if_frugal)
    usage = shutil.disk_usage(".")._replace(free=0)
    monkeypatch.setattr(items.shutil, "disk_usage", lambda _: usage)
    train(colours)
    assert "worked out in each epoch" in capsys.readouterr().err
    np.testing.assert_allclose(chances("judge"), short, atol=1e-3)


def test_two_processes_train_the_judge_of_one(colours, short):
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in options(colours).items()]
    launch = [
        sys.executable,
        "-m",
        "torch.distributed.run",
        "--standalone",
        "--local-addr=127.0.0.1",
        "--nproc-per-node=2",
    ]
    done = subprocess.run(
        [*launch, "-m", "relgauge", "train", colours / "labels.csv", *flags, "--json"], capture_output=True, check=False
    )
    assert done.returncode == 0, done.stderr.decode()[-3000:]
    assert json.loads(done.stdout)["pairs"] == 81
    np.testing.assert_allclose(chances("judge"), short, atol=1e-3)


def test_no_judge_and_no_other_folder_is_lost(trained, colours, capsys):
    shutil.copytree(trained[-1] / "judge", "judge")
    train(colours, epochs=25, learning_rate=2e-3)
    assert "already holds the judge that these labels" in capsys.readouterr().err
    train(colours, epochs=0.1)
    assert read_manifest(Path("judge.earlier-1")) == read_manifest(trained[-1] / "judge")
    with pytest.raises(InputError, match="is not a trained judge"):
        train(colours, out=colours)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"epochs": 0}, "--epochs"),
        ({"learning_rate": 3}, "--learning-rate"),
        ({"precision": "float16"}, "float32 or bfloat16"),
        ({"captioner": "some/model"}, "--captioner"),
        ({"scale": "1-5"}, "outside the scale"),
        ({"merged": "judge/inside"}, "two folders"),
        ({"base": "default", "merged": "plain"}, "for a VLM"),
        ({"base": "."}, "not a transformers model"),
    ],
)
def test_bad_options_leave_nothing_behind(colours, change, message):
    with pytest.raises(InputError, match=message):
        train(colours, **change)
    assert not list(Path().glob("judge*"))


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
def test_no_file_is_mapped_when_the_folder_is_moved(colours, monkeypatch):
    """Windows can neither move nor delete a folder that holds a memory-mapped file."""
    publish, mapped = CheckpointFolder._publish, []

    def watched(self):
        mapped.append([line for line in Path("/proc/self/maps").read_text().splitlines() if ".partial" in line])
        publish(self)

    monkeypatch.setattr(CheckpointFolder, "_publish", watched)
    train(colours, merged="merged")
    assert mapped == [[], []]


def test_a_family_that_is_not_packed_is_not_trained(colours, tmp_path):
    with pytest.raises(InputError, match="can judge but cannot be trained"):
        train(colours, base=save_llava(tmp_path / "llava"))


def test_a_damaged_or_later_folder_says_so(trained):
    folder = Path(shutil.copytree(trained[-1] / "judge", "judge"))
    (folder / "adapter_model.safetensors").write_bytes(b"cut")
    with pytest.raises(InputError, match="cannot be loaded"):
        chances(folder)
    (folder / "adapter_model.safetensors").unlink()
    with pytest.raises(InputError, match="lacks adapter_model"):
        chances(folder)
    (folder / "relgauge.json").write_text('{"format": 3}')
    with pytest.raises(InputError, match="later release"):
        chances(folder)
