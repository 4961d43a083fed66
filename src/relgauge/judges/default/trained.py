"""The default judge with heads that `train` fitted. Nothing here imports torch."""

from pathlib import Path

from safetensors.numpy import load_file, save_file

from relgauge.common.errors import InputError
from relgauge.judges.default.heads import KINDS, Heads, read_shipped, trained_logits
from relgauge.judges.default.judge import DefaultJudge
from relgauge.judges.default.mean_embeddings import MeanEmbeddings
from relgauge.judges.default.models import SIDE, SIGNALS
from relgauge.judges.default.spec import SHIPPED_HEADS, identity
from relgauge.judges.folder import Manifest
from relgauge.judges.protocol import Judge, JudgeSpec
from relgauge.models.devices import choose_precision
from relgauge.models.weights import weights_identity
from relgauge.stats.ordinal import Ordinal

_FILE = "heads.safetensors"


def trained_spec(name: str, folder: Path, manifest: Manifest, precision: str | None) -> JudgeSpec:
    chosen = choose_precision(precision)
    if manifest.settings["signals"] > SIGNALS:
        raise InputError(f"the judge {folder} was trained by a later release of relgauge: upgrade to use it")

    def load() -> Judge:
        (heads, means), shipped = read_heads(folder), read_shipped(SHIPPED_HEADS)
        return DefaultJudge(
            chosen, lambda signals: manifest.chances(trained_logits(heads, means, shipped, signals, manifest.levels))
        )

    return JudgeSpec(name, identity(chosen) | {"weights": weights_identity(folder)}, load, SIDE)


def write_heads(heads: Heads, means: MeanEmbeddings | None, folder: Path) -> None:
    named: list[tuple[str, Ordinal | MeanEmbeddings]] = [*heads.items(), *([("usual", means)] if means else [])]
    parts = {f"{name}.{part}": values for name, whole in named for part, values in whole._asdict().items()}
    save_file(parts, folder / _FILE)


def read_heads(folder: Path) -> tuple[Heads, MeanEmbeddings | None]:
    stored = load_file(folder / _FILE)
    heads = {
        kind: Ordinal(stored[f"{kind}.weights"], stored[f"{kind}.cuts"]) for kind in KINDS if f"{kind}.cuts" in stored
    }
    return heads, MeanEmbeddings(stored["usual.picture"], stored["usual.query"]) if "usual.query" in stored else None
