"""A judge with no model, which grades by what it is shown, and small catalogues for it."""

import time

import numpy as np
import polars as pl
from PIL import Image

from relgauge.judges.protocol import JudgeSpec


class Toy:
    """5 if the title has the query or the picture is red, else 1. The query "fail" gets no label."""

    batch_pairs = 5

    def __init__(self, pause=0.0):
        self.seen, self.pause = [], pause

    def grade(self, cases):
        time.sleep(self.pause)
        self.seen += [(query, case) for case in cases for query in case.queries]
        return np.array([self._chances(query, case) for case in cases for query in case.queries], np.float32)

    def _chances(self, query, case):
        if query == "fail":
            return [np.nan] * 5
        red = case.image is not None and case.image.getpixel((0, 0))[2] < 100
        return [0, 0, 0, 0.25, 0.75] if red or query in str(case.fields.get("title")) else [0.9, 0.1, 0, 0, 0]

    def explain(self, case):
        return f"{case.queries[0]} | {dict(case.fields)}", case.image

    def spec(self, version=1):
        return JudgeSpec("toy", {"kind": "toy", "version": version}, lambda: self, 16)


def paint(path, colour):
    Image.new("RGB", (20, 20), colour).save(path)
    return str(path)


def titled(count):
    return pl.DataFrame({"item_id": [f"i{n}" for n in range(count)], "title": [f"hat {n}" for n in range(count)]})


def pairs_of(items, *queries):
    return pl.DataFrame({"query": queries}).join(items.select("item_id"), how="cross")
