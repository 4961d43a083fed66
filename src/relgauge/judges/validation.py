"""What `validate` last found of a judge, kept under the judge's identity. Nothing here imports torch."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path

from relgauge.common.files import home, replacing

FOLDER = "validations-v1"  # a new format takes a new name


@dataclass(frozen=True)
class Validation:
    qwk: float | None  # None when people gave every pair one label
    slope: float | None  # of the judge's deltas on people's; None if it was never measured with arms
    pairs: int
    fit_to_gate: bool
    statement: str  # why it is fit to gate on or not, in a sentence or two
    labels: str  # the name of the file of human labels
    date: str


def find_validation(fingerprint: str, other_home: Path | None = None) -> Validation | None:
    path = _path(fingerprint, other_home)
    return Validation(**json.loads(path.read_bytes())) if path.exists() else None


def keep_validation(fingerprint: str, validation: Validation) -> None:
    with replacing(_path(fingerprint)) as draft:
        draft.write_text(json.dumps(asdict(validation), indent=2))


def _path(fingerprint: str, other_home: Path | None = None) -> Path:
    return (other_home or home()) / FOLDER / f"{fingerprint}.json"
