"""Fit a judge to people's labels: read, hold out, train, calibrate, save."""

import hashlib
import os
import sys
import time
from collections import Counter
from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path
from typing import Annotated

import numpy as np

from relgauge.common.errors import InputError
from relgauge.common.options import whole
from relgauge.common.text import tell
from relgauge.images.loader import Images
from relgauge.judges.choose import read_guideline
from relgauge.judges.folder import Manifest, level_chances, read_manifest, write_pairs
from relgauge.judges.stretch import Stretch
from relgauge.labelling.query_text import in_words
from relgauge.tables.labels import read_labels, read_labels_and_scale
from relgauge.tables.queries import read_queries
from relgauge.tables.source import Source
from relgauge.training import processes
from relgauge.training.bases import choose_base, describe_base, trainer_of
from relgauge.training.calibration import fit_temperature
from relgauge.training.card import Training, held_out_figures
from relgauge.training.checkpoints import CheckpointFolder, check_target
from relgauge.training.examples import check_enough, hold_out, make_examples, without_held_out
from relgauge.training.task import Fitted, Options, Task

_MOST_EPOCHS = 1000


def train(
    labels: Annotated[Source, "people's labels: query, item_id, label; optionally rater and the item's columns"],
    *,
    out: Annotated[str | Path, "the folder to write the judge to"],
    items: Annotated[Source | None, "the catalogue: item_id, image and text columns"] = None,
    base: Annotated[
        str | Path | None,
        "default, a Qwen3-VL or SmolVLM model, or a text encoder (default: Qwen3-VL with a GPU, else default)",
    ] = None,
    holdout: Annotated[Source | None, "labels to tune and measure on (default: a tenth of the queries)"] = None,
    queries: Annotated[Source | None, "id and text, for labels that name queries by id"] = None,
    scale: Annotated[str | None, "the lowest and highest label, such as 0-3 (default: the file's, or 1-5)"] = None,
    epochs: Annotated[float | None, "passes over the pairs (default: from their number)"] = None,
    learning_rate: Annotated[float | None, "the peak learning rate (default: from the model)"] = None,
    full: Annotated[bool, "tune all the language model's layers, not LoRA adapters"] = False,
    no_teacher: Annotated[bool, "give a small VLM no practice pairs graded by SigLIP 2"] = False,
    guideline: Annotated[str | Path | None, "a text file that tells a VLM what makes a result relevant"] = None,
    image_size: Annotated[int | None, "the pixels a side that a VLM sees"] = None,
    captioner: Annotated[str | None, "the image-to-text model that describes pictures to a text encoder"] = None,
    precision: Annotated[str | None, "float32 or bfloat16 (default: the best for this machine)"] = None,
    merged: Annotated[str | Path | None, "also write the VLM to this folder as a plain transformers model"] = None,
    seed: Annotated[int, "for the held-out queries and the order of the pairs"] = 0,
    headers: Annotated[Sequence[str], "'Name: value' or 'HOST Name: value', sent for images at URLs"] = (),
    columns: Annotated[Sequence[str], "your names for columns, as ours=yours"] = (),
) -> Training:
    """Fit a judge to your own labels. If it is stopped, the same command resumes."""
    started = time.monotonic()
    target, plain = Path(out).expanduser().resolve(), Path(merged).expanduser().resolve() if merged else None
    _check_options(target, plain, epochs, learning_rate)
    seed = whole(seed, "--seed", 0, 2**32)
    rows, used_scale = read_labels_and_scale(labels, scale, columns=columns)
    texts = None if queries is None else read_queries(queries, columns=columns)
    rows = in_words(rows, texts)
    held_rows = None if holdout is None else in_words(read_labels(holdout, used_scale, columns=columns), texts)
    text = None if guideline is None else read_guideline(Path(guideline))
    needs_vlm = any([epochs, learning_rate, full, text, image_size, plain, processes.are_several()])
    base = choose_base(needs_vlm=needs_vlm) if base is None else os.fspath(base)
    kind, weights = describe_base(base)
    if kind != "vlm" and (plain or processes.are_several()):
        raise InputError(f"--merged and training in several processes are for a VLM, which {base} is not")
    options = Options(base, epochs, learning_rate, full, text, image_size, precision, captioner, no_teacher, seed)

    with closing(Images(headers)) as images:
        examples, left_out = make_examples(rows, used_scale, items, columns, images)
        check_enough(examples, left_out)
        if held_rows is None:
            training, held_out = hold_out(examples, seed)
        else:
            held_out, lost = make_examples(held_rows, used_scale, items, columns, images)
            check_enough(held_out, lost, "held-out labels")
            training, shared = without_held_out(examples, held_out)
            left_out = dict(Counter(left_out) + Counter(lost) + Counter(shared))
            check_enough(training, left_out)
        del rows, held_rows, examples
        inputs = version("relgauge"), weights, options, used_scale, training.digest(), held_out.digest()
        job = hashlib.sha256(repr(inputs).encode()).hexdigest()
        checkpoints = CheckpointFolder(target, job)
        task = Task(training, held_out, options, checkpoints.folder, checkpoints.scratch)
        if not processes.is_first():
            sys.stdout = Path(os.devnull).open("w")  # noqa: SIM115 (the first process prints the result)
        if checkpoints.is_done():
            tell(f"{out} already holds this very judge")
        elif processes.is_first():
            with checkpoints.opened():
                tell(f"Training on {len(training):,} pairs, with {len(held_out):,} held out")
                fitted = trainer_of(kind)(task)
                _finish(task, fitted, kind, str(used_scale), job, left_out, time.monotonic() - started)
        else:
            trainer_of(kind)(task)
    if processes.are_several():
        processes.join().wait_for_everyone()
    if plain and processes.is_first():
        _merge(target, CheckpointFolder(plain, job), precision)
    return replace(Training(**read_manifest(target).card), out=str(out))


def _check_options(out: Path, merged: Path | None, epochs: float | None, learning_rate: float | None) -> None:
    check_target(out, "--out")
    if merged:
        check_target(merged, "--merged")
        if merged.is_relative_to(out) or out.is_relative_to(merged):
            raise InputError("--merged and --out must be two folders, with neither inside the other")
    if epochs is not None and not 0 < epochs <= _MOST_EPOCHS:
        raise InputError(f"--epochs takes a number above 0 and up to {_MOST_EPOCHS:,}, not {epochs}")
    if learning_rate is not None and not 0 < learning_rate < 1:
        raise InputError(f"--learning-rate takes a number between 0 and 1, such as 1e-4, not {learning_rate}")


def _finish(task: Task, fitted: Fitted, kind: str, scale: str, job: str, left_out: dict[str, int], took: float) -> None:
    if not np.isfinite(fitted.logits).all():
        raise InputError("training diverged: run again with a lower --learning-rate")
    base, targets = task.options.base, task.held_out.targets
    temperature = fit_temperature(fitted.logits, targets)
    stretch = Stretch.of(level_chances(fitted.logits / temperature))
    card = Training(
        out="FOLDER",
        kind=kind,
        base=base,
        scale=scale,
        pairs=len(task.training),
        held_out=len(task.held_out),
        left_out=left_out,
        **held_out_figures(fitted.logits / temperature, targets, stretch),
        temperature=temperature,
        seconds=round(took, 1),
        notes=fitted.notes,
    )
    write_pairs(task.folder, task.training.table.select("query", "item_id").iter_rows())
    (task.folder / "README.md").write_text("# A relgauge judge\n\n" + card.summary().replace("\n", "\n\n"), "utf-8")
    about = fitted.guideline, fitted.image_size, fitted.settings, card.to_dict(), job, stretch
    Manifest(kind, base, scale, task.training.levels, temperature, *about).write(task.folder)


def _merge(judge: Path, checkpoints: CheckpointFolder, precision: str | None) -> None:
    from relgauge.training.vlm.merge import merge

    if not checkpoints.is_done():
        with checkpoints.opened():
            merge(judge, checkpoints.folder, precision)
