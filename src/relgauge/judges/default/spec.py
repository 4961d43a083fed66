"""The default judge before it is loaded. Nothing here imports torch."""

import hashlib
from functools import partial
from pathlib import Path
from typing import Any

from relgauge.judges.default.models import ENGLISH_MODEL, PHOTO_MODEL, SIDE, SIGNALS, TEXT_MODEL
from relgauge.judges.protocol import Judge, JudgeSpec
from relgauge.models.devices import choose_precision

SHIPPED_HEADS = Path(__file__).with_name("heads.json")


def default_spec(precision: str | None = None) -> JudgeSpec:
    chosen = choose_precision(precision)

    def load() -> Judge:
        from relgauge.judges.default.heads import read_shipped, shipped_chances
        from relgauge.judges.default.judge import DefaultJudge

        return DefaultJudge(chosen, partial(shipped_chances, read_shipped(SHIPPED_HEADS)))

    return JudgeSpec("default", identity(chosen), load, SIDE)


def identity(precision: str) -> dict[str, Any]:
    return {
        "kind": "default",
        "models": [*PHOTO_MODEL, *TEXT_MODEL, *ENGLISH_MODEL],
        "signals": SIGNALS,
        "heads": hashlib.sha256(SHIPPED_HEADS.read_text().encode()).hexdigest(),
        "precision": precision,
    }
