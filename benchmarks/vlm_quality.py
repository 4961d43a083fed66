"""Train a VLM on the Flickr8k expert labels, then validate it on photos that it never saw, in three languages.

    python benchmarks/vlm_quality.py DATA/flickr --base Qwen/Qwen3-VL-4B-Instruct --out qwen-judge

Stopped, it resumes. The folder holds items.csv, train.csv, dev.csv and dev-markets.csv.
"""

import argparse
from pathlib import Path

import relgauge


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--base", required=True)
    parser.add_argument("--out", type=Path, required=True)
    options = parser.parse_args()
    data = {"items": options.folder / "items.csv", "scale": "1-4"}
    training = relgauge.train(options.folder / "train.csv", base=options.base, out=options.out, **data)
    print(f"{training}\nIts last run took {training.seconds:.0f} s: {training.notes}\n")
    for labels in ("dev.csv", "dev-markets.csv"):
        print(relgauge.validate(options.folder / labels, judge=options.out, **data), end="\n\n")


if __name__ == "__main__":
    main()
