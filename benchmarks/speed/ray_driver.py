"""The driver's CPU time for each pair under --ray, with pictures and a judge that does no work, on two workers."""

import argparse
import io
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import polars as pl
from PIL import Image
from timing import free_port

import relgauge
from relgauge.judges.distributed.cluster import ray_cluster
from relgauge.judges.protocol import Case, JudgeSpec


class Idle:
    batch_pairs = 64

    def grade(self, cases: Sequence[Case]) -> np.ndarray:
        assert all(case.image.width >= 224 for case in cases)
        return np.full((sum(len(case.queries) for case in cases), 5), 0.2, np.float32)


def write_pictures(folder: Path, count: int) -> None:
    """JPEGs of 500 x 375 pixels and about 50 kB, which differ in their last bytes."""
    pixels = np.random.default_rng(0).integers(256, size=(60, 80, 3), dtype=np.uint8)
    Image.fromarray(pixels).resize((500, 375)).save(jpeg := io.BytesIO(), "JPEG")
    for number in range(count):
        (folder / f"{number}.jpg").write_bytes(jpeg.getvalue() + str(number).encode())


def measure(root: str, pictures: int, queries: int, ray: int | None) -> str:
    numbers = pl.select(item_id=pl.int_range(pictures).cast(pl.String))
    items = numbers.with_columns(title="hat " + pl.col("item_id"), image=f"{root}/" + pl.col("item_id") + ".jpg")
    pairs = numbers.join(pl.DataFrame({"query": [f"query {n}" for n in range(queries)]}), how="cross")
    with tempfile.TemporaryDirectory() as os.environ["RELGAUGE_HOME"]:
        label, started = relgauge.label, time.process_time()
        result = label(pairs, items=items, judge=JudgeSpec("idle", {}, Idle, 224), ray=ray)
        assert result.labels_new == pairs.height
        return f"{(time.process_time() - started) / pairs.height * 1000:.3f} ms"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pictures", type=int, default=3000)
    pictures, port = parser.parse_args().pictures, free_port()
    with tempfile.TemporaryDirectory() as folder:
        write_pictures(Path(folder), pictures)
        os.environ["RELGAUGE_HOME"] = f"{folder}/workers"
        command = [sys.executable, "-m", "http.server", str(port), "-b", "127.0.0.1", "-d", folder, "-p", "HTTP/1.1"]
        server = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        try:
            with ray_cluster("local"):
                measure(folder, 8, 1, 2)  # imports, and the files grow old enough to be trusted by their dates
                for source, root in {"files": folder, "URLs": f"http://127.0.0.1:{port}"}.items():
                    for queries in (1, 10):
                        print(f"{source}, pairs per picture {queries}: {measure(root, pictures, queries, 2)} a pair")
                print(f"files, pairs per picture 1, without Ray: {measure(folder, pictures, 1, None)} a pair")
        finally:
            server.kill()


if __name__ == "__main__":
    main()
