"""Metrics by their names in ir_measures, such as nDCG@10 and P(rel=2)@5."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from relgauge.common.errors import InputError
from relgauge.stats.metric import LOWEST_GRADE, TOP_GRADE
from relgauge.stats.metrics.standard import DEFINITIONS, Definition

DEEPEST_CUTOFF = 10_000
_NAME = re.compile(r"([a-z]+)(?:\(rel=(-?\d+(?:\.\d+)?)\))?(?:@(\d+))?", re.IGNORECASE)
_ABOVE_THE_MIDDLE = (LOWEST_GRADE + TOP_GRADE) / 2 + 1e-9
_FAMILIES = {name.lower(): name for name in DEFINITIONS} | {"map": "AP", "mrr": "RR", "precision": "P", "recall": "R"}


@dataclass(frozen=True)
class Metric:
    family: str
    cutoff: int | None = None
    relevant_from: float | None = None  # the lowest relevant label, on the labels' own scale
    threshold: float = _ABOVE_THE_MIDDLE  # the lowest relevant grade, on 1 to 5

    @property
    def definition(self) -> Definition:
        return DEFINITIONS[self.family]

    @property
    def name(self) -> str:
        relevant = "" if self.relevant_from is None else f"(rel={self.relevant_from:g})"
        return self.family + relevant + (f"@{self.cutoff}" if self.cutoff else "")

    @property
    def sign(self) -> int:
        """Multiplied by this, a higher value is a better one."""
        return -1 if self.definition.lower_is_better else 1


def parse_metrics(names: str | Sequence[object]) -> list[Metric]:
    """Names may be in a list, or in one text with spaces or commas between them."""
    text = names if isinstance(names, str) else " ".join(map(str, names))
    return list(dict.fromkeys(map(_parse, text.replace(",", " ").split())))


def _parse(name: str) -> Metric:
    parts = _NAME.fullmatch(name)
    if not parts or parts[1].lower() not in _FAMILIES:
        raise InputError(
            f"--metrics has no metric {name!r}. It has {', '.join(DEFINITIONS)}, each with a cutoff if you like, as "
            "in nDCG@10 or P(rel=2)@5"
        )
    family, relevant_from, cutoff = _FAMILIES[parts[1].lower()], parts[2], parts[3]
    if cutoff and not 1 <= float(cutoff) <= DEEPEST_CUTOFF:
        raise InputError(f"--metrics {name}: the cutoff must be from 1 to {DEEPEST_CUTOFF:,}")
    if relevant_from and not DEFINITIONS[family].binary:
        raise InputError(f"--metrics {name}: {family} does not count relevant results, so it takes no (rel=N)")
    return Metric(family, int(cutoff) if cutoff else None, float(relevant_from) if relevant_from else None)
