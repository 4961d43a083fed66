"""The default judge before it is loaded. Nothing here imports torch."""

import hashlib
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

from relgauge.judges.default import models
from relgauge.judges.default.routing import product_shares
from relgauge.judges.protocol import Case, Judge, JudgeSpec
from relgauge.models.devices import choose_precision, cpu_has_int8, device_type

PRODUCT_JUDGE_ERROR = 0.15
"""The systematic error of the product model's grades, calibrated on the verdict benchmark's held-out queries."""


def default_spec(precision: str | None = None) -> JudgeSpec:
    chosen = default_precision(precision)

    def load() -> Judge:
        from relgauge.judges.default.heads import read_shipped, shipped_chances
        from relgauge.judges.default.judge import DefaultJudge
        from relgauge.judges.default.signals import Models

        return DefaultJudge(Models(chosen, models.SHIPPED_ADAPTER), partial(shipped_chances, read_shipped()))

    adapter = hashlib.sha256(models.SHIPPED_ADAPTER.read_bytes()).hexdigest()
    own = identity(chosen, models.SIGNALS) | {"adapter": adapter}
    return JudgeSpec("default", own, load, models.SIDE, judge_error=_judge_error)


def _judge_error(cases: Sequence[Case]) -> float | None:
    return PRODUCT_JUDGE_ERROR if product_shares(cases).mean() >= 0.9 else None


def default_precision(asked: str | None) -> str:
    """These models lose almost nothing in int8, so they use it on every CPU where it is faster."""
    if asked in (None, "auto") and device_type() == "cpu" and cpu_has_int8():
        return "int8"
    return choose_precision(asked)


def identity(precision: str, signals: int) -> dict[str, Any]:
    """What the labels of the default judge, and of one trained from it, both depend on."""
    shared = {
        "kind": "default",
        "models": [*models.PHOTO_MODEL, *models.TEXT_MODEL, *models.ENGLISH_MODEL],
        "signals": signals,
        "heads": _text_digest(models.SHIPPED_HEADS),
        "precision": precision,
    }
    return shared if signals == 1 else shared | {"product": [*models.PRODUCT_MODEL, _text_digest(models.PRODUCT_HEAD)]}


def _text_digest(file: Path) -> str:
    """The same whichever line endings a checkout gave the file."""
    return hashlib.sha256(file.read_text().encode()).hexdigest()
