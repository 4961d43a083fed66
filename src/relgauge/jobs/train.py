"""Fit a judge to people's labels: read, hold out, train, calibrate, save."""

import hashlib
import os
import sys
import time
from contextlib import closing
from dataclasses import replace
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Annotated

from relgauge.common.errors import InputError
from relgauge.common.options import whole
from relgauge.common.text import collected_notices, tell
from relgauge.images.loader import Images
from relgauge.jobs import options as opt
from relgauge.judges.choose import read_guideline
from relgauge.judges.default.spec import default_precision
from relgauge.judges.folder import read_manifest
from relgauge.labelling.query_text import in_words
from relgauge.models.devices import announce_device, choose_precision, use_device
from relgauge.tables.labels import read_labels
from relgauge.tables.queries import read_queries
from relgauge.tables.source import Source
from relgauge.training import processes
from relgauge.training.bases import choose_base, describe_base, trainer_of
from relgauge.training.card import Training, calibrate_and_save
from relgauge.training.checkpoints import CheckpointFolder, check_target
from relgauge.training.examples import Split, make_examples, read_training_labels, split_examples
from relgauge.training.task import Options, Task

_MOST_EPOCHS = 1000


def train(
    labels: Annotated[Source, "people's labels: query, item_id, label; optionally rater and the item's columns"],
    *more: Annotated[Source, "further labels, such as the overrides.csv of a run that was explored"],
    out: Annotated[str | Path, "the folder to write the judge to"],
    items: opt.Items = None,
    base: Annotated[
        str | Path | None,
        "default, default-lora, a text encoder, or a Qwen3-VL or SmolVLM model (default: by your data and machine)",
    ] = None,
    holdout: Annotated[Source | None, "labels to tune and measure on (default: a tenth of the queries)"] = None,
    queries: opt.Queries = None,
    scale: opt.Scale = None,
    epochs: Annotated[float | None, "passes over the pairs (default: from their number)"] = None,
    learning_rate: Annotated[float | None, "the peak learning rate (default: from the model)"] = None,
    full: Annotated[bool, "tune all the language model's layers, not LoRA adapters"] = False,
    no_teacher: Annotated[bool, "give a small VLM no practice pairs graded by SigLIP 2"] = False,
    guideline: Annotated[str | Path | None, "a text file that tells a VLM what makes a result relevant"] = None,
    image_size: Annotated[int | None, "the pixels a side that a VLM sees"] = None,
    captioner: Annotated[str | None, "the image-to-text model that describes pictures to a text encoder"] = None,
    precision: Annotated[str | None, "float32 or bfloat16 (default: the best for this machine)"] = None,
    device: opt.Device = None,
    merged: Annotated[str | Path | None, "also write the VLM to this folder as a plain transformers model"] = None,
    seed: opt.Seed = 0,
    headers: opt.Headers = (),
    columns: opt.Columns = (),
) -> Training:
    """Fit a judge to your own labels. If it is stopped, the same command resumes."""
    started = time.monotonic()
    target, plain = Path(out).expanduser().resolve(), Path(merged).expanduser().resolve() if merged else None
    _check_options(target, plain, epochs, learning_rate)
    seed, text = whole(seed, "--seed", 0, 2**32), None if guideline is None else read_guideline(Path(guideline))
    options = Options("", epochs, learning_rate, full, text, image_size, precision, captioner, no_teacher, seed)
    needs_vlm = plain is not None or processes.are_several()
    if base is not None and describe_base(os.fspath(base))[0] != "vlm" and needs_vlm:
        raise InputError(f"--merged and training in several processes are for a VLM, which {base} is not")

    with collected_notices() as notices, use_device(device), closing(Images(headers)) as images:
        rows, used_scale = read_training_labels([labels, *more], scale, columns)
        texts = None if queries is None else read_queries(queries, columns=columns)
        held_rows = None if holdout is None else in_words(read_labels(holdout, used_scale, columns=columns), texts)
        make = partial(make_examples, scale=used_scale, items=items, columns=columns, images=images)
        split = split_examples(make, in_words(rows, texts), held_rows, seed)
        del rows, held_rows
        chosen = choose_base(split.training, options, needs_vlm=needs_vlm) if base is None else os.fspath(base)
        job = _train(split, replace(options, base=chosen), str(used_scale), target, started)
        if plain and processes.is_first():
            _merge(target, CheckpointFolder(plain, job), precision)
    return replace(Training(**read_manifest(target).card), out=str(out), notices=notices)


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


def _train(split: Split, options: Options, scale: str, out: Path, started: float) -> str:
    """Put the judge in `out`, unless it is there already. Returns the hash of the job's inputs."""
    kind, weights = describe_base(options.base)
    inputs = version("relgauge"), weights, options, scale, split.training.digest(), split.held_out.digest()
    job = hashlib.sha256(repr(inputs).encode()).hexdigest()
    checkpoints = CheckpointFolder(out, job)
    task = Task(split.training, split.held_out, options, checkpoints.folder, checkpoints.scratch)
    if not processes.is_first():
        sys.stdout = Path(os.devnull).open("w")  # noqa: SIM115 (the first process prints the result)
    if checkpoints.is_done():
        tell(f"{out} already holds the judge that these labels and options give")
    elif processes.is_first():
        with checkpoints.opened():
            announce_device((default_precision if kind == "default" else choose_precision)(options.precision))
            tell(f"Training on {len(task.training):,} pairs, with {len(task.held_out):,} held out")
            fitted = trainer_of(kind)(task)
            calibrate_and_save(task, fitted, kind, scale, job, split.left_out, time.monotonic() - started)
    else:
        trainer_of(kind)(task)
    if processes.are_several():
        processes.join().wait_for_everyone()
    return job


def _merge(judge: Path, checkpoints: CheckpointFolder, precision: str | None) -> None:
    from relgauge.training.vlm.merge import merge

    if not checkpoints.is_done():
        with checkpoints.opened():
            merge(judge, checkpoints.folder, precision)
