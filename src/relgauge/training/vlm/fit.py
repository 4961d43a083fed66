"""`train` on Qwen3-VL or SmolVLM."""

import math
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from relgauge.common.errors import InputError
from relgauge.judges.vlm.loading import load_model, load_reader
from relgauge.judges.vlm.reader import Reader
from relgauge.judges.vlm.spec import Setup, choose_image_size
from relgauge.judges.vlm.trained import OWN_BASE
from relgauge.judges.vlm.wording import FOR_TRAINING
from relgauge.models.devices import choose_precision
from relgauge.models.weights import locate, model_files
from relgauge.training import processes
from relgauge.training.examples import Examples
from relgauge.training.task import Fitted, Options, Task
from relgauge.training.vlm import adapters, teacher
from relgauge.training.vlm.items import TrainingItems
from relgauge.training.vlm.loop import Hyperparameters, TrainingLoop
from relgauge.training.vlm.model import TrainableVlm

_SMALL_MODEL = 1024  # the widest language model that gets a teacher and the higher learning rate


def fit(task: Task) -> Fitted:
    try:
        return _fit(task)
    except torch.OutOfMemoryError:
        way_on = "leave out --full" if task.options.full else "stop other programs on it"
        raise InputError(
            f"the GPU has too little memory for this training: {way_on}, or take a smaller --base"
        ) from None


def _fit(task: Task) -> Fitted:
    options, state = task.options, processes.join()
    options.refuse("a VLM", "captioner")
    setup = _setup(options)
    reader = load_reader(load_model(setup, state.device), setup)
    if reader is None:
        raise InputError(f"{options.base} can judge but cannot be trained: --base takes a Qwen3-VL or SmolVLM model")
    _refuse_unreadable(reader, task)
    is_small, pairs = reader.head.shape[1] <= _SMALL_MODEL, len(task.training)
    epochs = options.epochs or (3 if pairs < 20_000 else 2 if pairs < 200_000 else 1)
    examples = _with_practice(task, epochs, setup.precision) if is_small and not options.no_teacher else task.training
    reader.family.model.name_or_path = options.base  # PEFT records it, and a path in the hub's cache is of no use
    torch.manual_seed(options.seed)  # the adapters' first values, which all processes must share
    vlm = TrainableVlm(reader, task.training.levels, setup.precision, full=options.full)
    training, held_out = (TrainingItems(reader, part, task.scratch / "features") for part in (examples, task.held_out))
    for part in (held_out, training):
        part.keep_features(vlm.workers, vlm.limits, state)
        state.wait_for_everyone()
    rate = options.learning_rate or (4e-4 if is_small else 1e-4) / (10 if options.full else 1)
    hyperparameters = Hyperparameters(
        epochs, rate, pairs_a_step(pairs + (len(examples) - pairs) / math.ceil(epochs)), options.seed
    )
    loop = TrainingLoop(vlm, training, held_out, hyperparameters, task.scratch)
    best = loop.run()
    is_local = Path(options.base).expanduser().is_dir()
    if state.is_main_process:
        vlm.save(task.folder, best.rows, best.constant)
        if is_local:
            (task.folder / OWN_BASE).mkdir()
            for file in model_files(setup.folder):
                shutil.copyfile(file, task.folder / OWN_BASE / file.name)
    settings = {
        "method": "full" if options.full else "lora",
        "revision": None if is_local else setup.folder.name,
        "lora_scale": adapters.SCALE,
        "question": setup.wording.question,
        "answers": setup.wording.answers,
    }
    notes = {
        "method": settings["method"],
        **vars(hyperparameters),
        "steps": loop.plan.steps,
        "best_step": int(best.step),
    }
    notes["practice_pairs"] = len(examples) - pairs
    return Fitted(best.logits.numpy(), settings, setup.wording.guideline, setup.image_size, notes)


def pairs_a_step(pairs_an_epoch: float) -> int:
    return int(np.clip(2 ** round(math.log2(0.7 * pairs_an_epoch**0.5)), 8, 256))


def _with_practice(task: Task, epochs: float, precision: str) -> Examples:
    if (photos := teacher.teachable(task.training)) is None:
        return task.training
    file, state = task.scratch / "practice.parquet", processes.join()
    if state.is_main_process and not file.exists():
        teacher.write_practice(photos, math.ceil(epochs), task.options.seed, precision, file)
    state.wait_for_everyone()
    return teacher.with_practice(task.training, file)


def _setup(options: Options) -> Setup:
    precision = choose_precision(options.precision)
    if precision not in ("float32", "bfloat16"):
        raise InputError(f"training takes the precision float32 or bfloat16. The judge can still score in {precision}")
    folder = locate(options.base)
    wording = replace(FOR_TRAINING, guideline=f"{options.guideline or ''}\n{FOR_TRAINING.guideline}".strip())
    return Setup(folder, precision, choose_image_size(folder, options.image_size), wording)


def _refuse_unreadable(reader: Reader, task: Task) -> None:
    for examples in (task.training, task.held_out):
        for query in examples.table["query"].unique():
            if reader.prompt.query(query) is None:
                raise InputError(f"the query that starts {query[:60]!r} is too long for a VLM: remove its labels")
