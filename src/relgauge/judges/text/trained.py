"""A text-only judge's folder, before it is loaded. Nothing here imports torch."""

from pathlib import Path

from relgauge.judges.folder import Manifest
from relgauge.judges.protocol import Judge, JudgeSpec
from relgauge.models.devices import choose_precision, refuse_eight_bits
from relgauge.models.weights import weights_identity

READING = 1  # part of the judge's identity: raise it when a pair would give other tokens or another caption


def trained_spec(name: str, folder: Path, manifest: Manifest, precision: str | None) -> JudgeSpec:
    chosen = choose_precision(precision)
    refuse_eight_bits(chosen)

    def load() -> Judge:
        from relgauge.judges.text.judge import TextJudge

        return TextJudge(folder, manifest, chosen)

    identity = {"kind": "text", "reading": READING, "weights": weights_identity(folder), "precision": chosen}
    if (captioner := manifest.settings["captioner"]) and not captioner[1]:  # a folder, which has no revision
        identity["captioner"] = weights_identity(Path(captioner[0]))
    return JudgeSpec(name, identity, load, manifest.image_size)
