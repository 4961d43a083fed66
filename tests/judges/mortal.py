"""A judge for Ray's workers. It notes who graded what, and can kill the process that it runs in."""

import os
import signal
import time
import zlib
from pathlib import Path

import numpy as np

from relgauge.judges.protocol import JudgeSpec


class Mortal:
    batch_pairs = 4

    def __init__(self, folder, deaths, pause):
        self.folder, self.deaths, self.pause = folder, deaths, pause

    def grade(self, cases):
        pairs = [(case.fields["title"][0], query) for case in cases for query in case.queries]
        while self.pause and len(list(self.folder.glob("*.loaded"))) < 2:
            time.sleep(0.02)
        time.sleep(self.pause)
        if len(graded(self.folder)) >= 20 and len(list(self.folder.glob("*.dead"))) < self.deaths:
            (self.folder / f"{os.getpid()}.dead").touch()
            os.kill(os.getpid(), signal.SIGKILL)
        with (self.folder / "graded").open("a") as log:
            log.write("".join(f"{os.getpid()},{title},{query}\n" for title, query in pairs))
        # As in a real model's low bits, a label shows the batch that it was in.
        colours = [case.image and case.image.getpixel((0, 0)) for case in cases]
        seeds = [zlib.crc32(repr((pair, pairs, colours)).encode()) for pair in pairs]
        return np.array([np.random.default_rng(seed).dirichlet(np.ones(5)) for seed in seeds], np.float32)

    def explain(self, case):
        return case.queries[0], case.image


def spec(name, deaths=0, pause=0.0):
    (folder := Path(name).resolve()).mkdir(exist_ok=True)
    (folder / "graded").touch()

    def load():
        (folder / f"{os.getpid()}.loaded").touch()
        return Mortal(folder, deaths, pause)

    return JudgeSpec(name, {"kind": name}, load, 16)


def graded(folder):
    return [line.split(",") for line in Path(folder, "graded").read_text().splitlines()]
