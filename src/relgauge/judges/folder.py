"""A trained judge's folder: a manifest, weights in safetensors, and no code. Nothing here imports torch."""

import hashlib
import json
from collections.abc import Iterable
from dataclasses import asdict, dataclass, fields, replace
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from safetensors import SafetensorError
from safetensors.numpy import load_file, save_file

from relgauge.common.errors import InputError
from relgauge.judges.protocol import JudgeSpec
from relgauge.judges.stretch import Stretch

FORMAT = 2
MANIFEST = "relgauge.json"
PAIRS = Path("seen", "pairs.safetensors")  # out of the way of programs that load every such file as weights

# Each has `trained_spec(name, folder, manifest, precision) -> JudgeSpec`, and imports no torch.
_READERS = {
    "vlm": "relgauge.judges.vlm.trained",
    "default": "relgauge.judges.default.trained",
    "text": "relgauge.judges.text.trained",
}


@dataclass(frozen=True)
class Manifest:
    kind: str
    base: str
    scale: str  # of the labels that it was trained on
    levels: int  # evenly spaced over that scale; the model gives one logit for each
    temperature: float
    guideline: str | None
    image_size: int | None
    settings: dict[str, Any]  # whatever else this kind needs in order to load
    card: dict[str, Any]  # what `train` reported
    job: str  # a hash of the training's inputs
    stretch: Stretch

    def chances(self, logits: ArrayLike) -> NDArray[np.float32]:
        return grade_chances(np.asarray(logits) / self.temperature)

    def write(self, folder: Path) -> None:
        (folder / MANIFEST).write_text(json.dumps({"format": FORMAT, **asdict(self)}, indent=2, allow_nan=False))


def level_chances(logits: NDArray[np.floating]) -> NDArray[np.floating]:
    """The softmax of each row. A row that overflowed becomes NaN, which means no label."""
    logits = np.where(np.isfinite(logits).all(axis=1, keepdims=True), logits, np.nan)
    odds = np.exp(logits - logits.max(axis=1, keepdims=True))
    return odds / odds.sum(axis=1, keepdims=True)


def spread(places: ArrayLike, levels: int) -> NDArray[np.float64]:
    """Split each value from 0 to 1 between its two nearest levels, so that the expected level equals the value."""
    return (1 - np.abs(np.asarray(places)[:, None] * (levels - 1) - np.arange(levels))).clip(0)


def grade_chances(logits: NDArray[np.floating]) -> NDArray[np.float32]:
    """Logits of any number of levels, as the probabilities of grades 1 to 5 with the same expected score."""
    return (level_chances(logits) @ spread(np.linspace(0, 1, logits.shape[1]), 5)).astype(np.float32)


def is_trained(folder: Path) -> bool:
    return (folder / MANIFEST).is_file()


def read_manifest(folder: Path) -> Manifest:
    try:
        stored = json.loads((folder / MANIFEST).read_bytes())
        if stored["format"] > FORMAT or stored["kind"] not in _READERS:
            raise InputError(f"the judge {folder} was trained by a later release of relgauge: upgrade to use it")
        stored["stretch"] = Stretch(**stored["stretch"])
        return Manifest(**{field.name: stored[field.name] for field in fields(Manifest)})
    except (ValueError, KeyError, TypeError) as error:
        raise InputError(f"{folder / MANIFEST} is damaged ({error!r}): copy the judge's folder again") from None


def trained_spec(name: str, folder: Path, precision: str | None = None) -> JudgeSpec:
    manifest = read_manifest(folder)
    spec = import_module(_READERS[manifest.kind]).trained_spec(name, folder, manifest, precision)
    return replace(spec, stretch=manifest.stretch)


def write_pairs(folder: Path, trained: Iterable[tuple[str, str]]) -> None:
    """Pairs are (query, item_id). Only their hashes are kept, so the folder holds no one's searches."""
    (folder / PAIRS).parent.mkdir(exist_ok=True)
    save_file({"trained": np.unique(_hashes(trained))}, folder / PAIRS)


def trained_on(folder: Path, pairs: Iterable[tuple[str, str]]) -> NDArray[np.bool_]:
    """Which of these (query, item_id) pairs the judge was fitted to, in any market. Held-out pairs were not."""
    try:
        return np.isin(_hashes(pairs), load_file(folder / PAIRS)["trained"])
    except (OSError, SafetensorError, KeyError) as error:
        raise InputError(f"{folder / PAIRS} cannot be read ({error}): copy the judge's folder again") from None


def _hashes(pairs: Iterable[tuple[str, str]]) -> NDArray[np.uint64]:
    digests = (hashlib.sha256(f"{len(query)} {query}{item_id}".encode()).digest() for query, item_id in pairs)
    return np.fromiter((int.from_bytes(digest[:8], "little") for digest in digests), np.uint64)
