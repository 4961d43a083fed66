"""Which metrics a run reports, how deep it must read the lists, and what counts as relevant."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import polars as pl

from relgauge.common.errors import InputError
from relgauge.experiment.inputs import choose_k
from relgauge.stats.metrics.names import DEEPEST_CUTOFF, Metric, parse_metrics
from relgauge.tables.labels import Scale

DEFAULT_METRICS = "sDCG nDCG@K P RR@K Judged@K NoResults"


@dataclass(frozen=True)
class MetricOptions:
    """--metrics and --relevant, checked before any file is read."""

    metrics: Sequence[Metric]
    relevant: float | None

    @classmethod
    def parse(cls, metrics: str | Sequence[object] | None, relevant: float | None) -> MetricOptions:
        return cls(parse_metrics(metrics or ()), relevant)

    def or_defaults(self, k: int) -> MetricOptions:
        return self if self.metrics else self.parse(DEFAULT_METRICS.replace("@K", f"@{k}"), self.relevant)

    def resolved(self, k: int, scale: Scale) -> list[Metric]:
        """A metric that needs a cutoff and has none takes K. Relevant labels on `scale` become grades on 1 to 5."""
        metrics = []
        for metric in self.metrics:
            if not (metric.cutoff or metric.definition.whole_list):
                metric = replace(metric, cutoff=k)
            if metric.relevant_from is not None:
                metric = replace(metric, threshold=_threshold(metric.relevant_from, scale, f"rel in {metric.name}"))
            elif self.relevant is not None:
                metric = replace(metric, threshold=_threshold(self.relevant, scale, f"--relevant {self.relevant:g}"))
            metrics.append(metric)
        return list(dict.fromkeys(metrics))

    def relevant_labels(self, scale: Scale) -> str:
        if scale.words:
            lowest = self.relevant or (scale.low + scale.high) / 2 + 1e-9
            return " or ".join(word for label, word in enumerate(scale.words, 1) if label >= lowest)
        if self.relevant is None:
            return f"above {(scale.low + scale.high) / 2:g} on {scale}"
        return f"{self.relevant:g} or more on {scale}"


def _threshold(label: float, scale: Scale, option: str) -> float:
    if not scale.low < label <= scale.high:
        raise InputError(
            f"{option} is the lowest label that counts as relevant, so on the scale {scale} it must be above "
            f"{scale.low:g} and at most {scale.high:g}"
        )
    return scale.to_grades(label) - 1e-9


def needed_depth(metrics: Sequence[Metric], arms: Mapping[str, pl.DataFrame], k: int, *, short_lists: bool) -> int:
    """The deepest rank that any metric reads. Arms that were exported to different depths above it are refused."""
    counting = [metric for metric in metrics if metric.family != "NoResults"]
    if not counting:
        return k
    longest = max(arm.select(pl.max("rank")).item() or 1 for arm in arms.values())
    deepest = max(counting, key=lambda metric: metric.cutoff or longest)
    depth = min(deepest.cutoff or longest, longest)
    if depth > DEEPEST_CUTOFF:
        raise InputError(f"the lists run past rank {DEEPEST_CUTOFF:,}: give {deepest.name} a cutoff, as in AP@1000")
    try:
        return choose_k(arms, depth, short_lists=short_lists)
    except InputError as error:
        if deepest.cutoff == k:
            raise
        raise InputError(f"{error}. {deepest.name} reads down to rank {depth}: give it that cutoff too") from None
