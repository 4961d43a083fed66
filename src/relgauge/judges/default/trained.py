"""The default judge with the heads, and perhaps the adapter, that `train` fitted. Nothing here imports torch."""

from pathlib import Path

from safetensors import SafetensorError
from safetensors.numpy import load_file, save_file

from relgauge.common.errors import InputError
from relgauge.judges.default.heads import KINDS, Heads, read_shipped, trained_logits
from relgauge.judges.default.judge import DefaultJudge
from relgauge.judges.default.mean_embeddings import MeanEmbeddings
from relgauge.judges.default.models import SIDE, SIGNALS
from relgauge.judges.default.signals import Models
from relgauge.judges.default.spec import default_precision, identity
from relgauge.judges.folder import Manifest
from relgauge.judges.protocol import Judge, JudgeSpec
from relgauge.models.devices import choose_precision
from relgauge.models.weights import weights_identity
from relgauge.stats.ordinal import Ordinal

ADAPTER = "adapter.safetensors"  # a copy of the shipped one unless it was fine-tuned, so that upgrades change no score
_HEADS = "heads.safetensors"


def trained_spec(name: str, folder: Path, manifest: Manifest, precision: str | None) -> JudgeSpec:
    signals = manifest.settings["signals"]
    # A judge of version 1 was fitted, and its labels were stored, in the machine's floating-point type.
    chosen = default_precision(precision) if signals > 1 else choose_precision(precision)
    if signals > SIGNALS:
        raise InputError(f"the judge {folder} was trained by a later release of relgauge: upgrade to use it")

    def load() -> Judge:
        adapter = folder / ADAPTER if signals > 1 else None
        try:
            (heads, means), shipped = _read_heads(folder), read_shipped()
            if adapter:
                load_file(adapter)  # the model reads it only when a pair needs it, which may be an hour into a job
        except (OSError, SafetensorError) as error:
            raise InputError(f"the judge {folder} cannot be loaded ({error}): copy its folder again") from None
        return DefaultJudge(
            Models(chosen, adapter),
            lambda signals: manifest.chances(trained_logits(heads, means, shipped, signals, manifest.levels)),
        )

    return JudgeSpec(name, identity(chosen, signals) | {"weights": weights_identity(folder)}, load, SIDE)


def write_heads(heads: Heads, means: MeanEmbeddings | None, folder: Path) -> None:
    named: list[tuple[str, Ordinal | MeanEmbeddings]] = [*heads.items(), *([("usual", means)] if means else [])]
    parts = {f"{name}.{part}": values for name, whole in named for part, values in whole._asdict().items()}
    save_file(parts, folder / _HEADS)


def _read_heads(folder: Path) -> tuple[Heads, MeanEmbeddings | None]:
    stored = load_file(folder / _HEADS)
    heads = {
        kind: Ordinal(stored[f"{kind}.weights"], stored[f"{kind}.cuts"]) for kind in KINDS if f"{kind}.cuts" in stored
    }
    return heads, MeanEmbeddings(stored["usual.picture"], stored["usual.query"]) if "usual.query" in stored else None
