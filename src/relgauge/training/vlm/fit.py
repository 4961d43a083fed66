"""`train` on Qwen3-VL or SmolVLM."""

import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from relgauge.errors import InputError
from relgauge.judges.hardware import choose_precision
from relgauge.judges.vlm.loading import load_model, load_reader
from relgauge.judges.vlm.reader import Reader
from relgauge.judges.vlm.spec import Setup, choose_image_size
from relgauge.judges.vlm.trained import OWN_BASE
from relgauge.judges.vlm.wording import FOR_TRAINING
from relgauge.judges.weights import locate, model_files
from relgauge.training import processes
from relgauge.training.task import Fitted, Options, Task
from relgauge.training.vlm.course import Course, Recipe
from relgauge.training.vlm.lessons import Lessons
from relgauge.training.vlm.student import LORA_SCALE, Student

_SMALL_MODEL = 1024  # the widest language model that gets the higher learning rate


def fit(task: Task) -> Fitted:
    options, state = task.options, processes.join()
    options.refuse("a VLM", "captioner")
    setup = _setup(options)
    reader = load_reader(load_model(setup, state.device), setup)
    if reader is None:
        raise InputError(f"{options.base} can judge but cannot be trained: --base takes a Qwen3-VL or SmolVLM model")
    _refuse_unreadable(reader, task)
    torch.manual_seed(options.seed)  # the adapters' first values, which all processes must share
    student = Student(reader, task.training.levels, full=options.full)
    training, held_out = (Lessons(reader, part, task.scratch / "features") for part in (task.training, task.held_out))
    for lessons in (held_out, training):
        lessons.keep_features(student.workers, student.room, state)
        state.wait_for_everyone()
    recipe = choose_recipe(task, reader.head.shape[1])
    course = Course(student, training, held_out, recipe, task.scratch)
    best_step = course.run()
    states = course.held_out_states()
    is_local = Path(options.base).expanduser().is_dir()
    if state.is_main_process:
        student.save(task.folder, states.mean(0))
        if is_local:
            (task.folder / OWN_BASE).mkdir()
            for file in model_files(setup.folder):
                shutil.copyfile(file, task.folder / OWN_BASE / file.name)
    settings = {
        "method": "full" if options.full else "lora",
        "revision": None if is_local else setup.folder.name,
        "lora_scale": LORA_SCALE,
        "question": setup.wording.question,
        "answers": setup.wording.answers,
    }
    notes = {"method": settings["method"], **vars(recipe), "steps": course.plan.steps, "best_step": best_step}
    logits = (states @ student.head.detach().cpu().T).numpy()
    return Fitted(logits, settings, setup.wording.guideline, setup.image_size, notes)


def choose_recipe(task: Task, width: int) -> Recipe:
    options, pairs = task.options, len(task.training)
    rate = (4e-4 if width <= _SMALL_MODEL else 1e-4) / (10 if options.full else 1)
    return Recipe(
        epochs=options.epochs or (3 if pairs < 20_000 else 2 if pairs < 200_000 else 1),
        learning_rate=options.learning_rate or rate,
        pairs_a_step=int(np.clip(2 ** round(np.log2(np.sqrt(pairs) / 2)), 8, 256)),
        seed=options.seed,
    )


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
