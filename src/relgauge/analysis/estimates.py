"""From each query's measures to the figures of a result, its segments and its verdict."""

from dataclasses import dataclass, replace
from typing import Any, TypeVar

import numpy as np
import polars as pl

from relgauge.analysis.results import Comparison, Gaps, Heaviest, Segment
from relgauge.analysis.sentences import headline, notes
from relgauge.experiment.experiment import Experiment
from relgauge.labelling.budget import Graded, segment_rows
from relgauge.labelling.problems import count_problems
from relgauge.stats.arrays import ZERO, Floats, Indices, sum_by
from relgauge.stats.budget import Draw
from relgauge.stats.effect import PASSING, Effect, benjamini_hochberg, effect
from relgauge.stats.estimator import ALPHA
from relgauge.stats.measures import Measures
from relgauge.stats.rankings import Rankings

AnyComparison = TypeVar("AnyComparison", bound=Comparison)
_INTERVALS = ("delta", "ci_low", "ci_high", "lift", "lift_low", "lift_high")


@dataclass(frozen=True)
class Evidence:
    """An experiment's per-query measures, from which its overall effect and each segment's are estimated."""

    experiment: Experiment
    rankings: Rankings
    measures: Measures
    draw: Draw | None = None
    alpha_share: float = 1.0  # the share of alpha that a sequential design gives to this look

    def effect(self, alpha: float, rows: Indices | None = None) -> Effect:
        return effect(self.experiment.design, self.rankings, self.measures, alpha * self.alpha_share, rows)

    def figures(self, margin: float, alpha: float, *, has_level: bool = True) -> dict[str, Any]:
        """The fields of a Comparison that follow from the measures."""
        experiment, found, level = self.experiment, self.effect(alpha), self.measures.level
        same = (*_INTERVALS, "se", "measured_low", "measured_high", "p_value", "mde")
        sampled = self.draw is not None and not self.draw.drawn[self.draw.swaps.level].all()
        return {name: getattr(found, name) for name in same} | {
            "verdict": found.verdict(margin),
            "control": found.control if has_level else None,
            "treatment": found.control + found.delta if has_level else None,
            "margin": margin,
            "confidence": 1 - alpha,
            "k": experiment.k,
            "weighting": experiment.weighting,
            "queries": experiment.queries.height,
            "draws": int(experiment.design.repeats.sum()),
            "observations": self._observations(),
            "level_guessed": has_level and self.measures.level_guessed,
            "level_estimated": sampled or not np.array_equal(level.low.value, level.high.value),
            "pairs": experiment.pairs.height,
            "pairs_moved": int(experiment.rankings.without_half_absent().moved_pairs.sum()),
            "segments": self.segments(),
            "heaviest": self._heaviest(),
        }

    def _observations(self) -> int:
        """The n of the rule of three: the smallest of the numbers of draws, an arm's lists and labelled swaps."""
        counts = [int(self.experiment.design.repeats.sum())]
        if self.rankings.lists is not None:
            counts += filter(None, self.rankings.lists.sum(axis=1).tolist())
        if self.draw is not None and not (drawn := self.draw.drawn[~self.draw.swaps.level]).all():
            counts.append(int(drawn.sum()))
        return min(counts)

    def segments(self) -> list[Segment]:
        design, segments = self.experiment.design, []
        volume = design.weight * design.repeats
        for dimension, name, rows in segment_rows(self.experiment):
            found = self.effect(ALPHA, rows)
            segments.append(
                Segment(
                    dimension=dimension,
                    name=name,
                    queries=len(np.unique(design.query[rows])),
                    share=float(volume[rows].sum() / volume.sum()),
                    **{field: getattr(found, field) for field in _INTERVALS},
                    p_value=min(found.conservative_p_value / self.alpha_share, 1.0),
                )
            )
        return segments

    def _heaviest(self) -> Heaviest | None:
        if self.experiment.weighting == "equal":
            return None
        shares = self.experiment.shares
        changes = np.abs(shares * self.measures.delta.point.value) * ~self.rankings.absent
        query = int(shares.argmax())
        part = changes[query] / changes.sum() if changes.sum() > ZERO else 0.0
        return Heaviest(self.experiment.names["query"][query], float(shares[query]), float(part))


def finish[AnyComparison: Comparison](results: list[AnyComparison]) -> list[AnyComparison]:
    """Complete the results: Benjamini-Hochberg q-values over all their segments, `passed`, the headline and notes."""
    p_values = np.array([segment.p_value for result in results for segment in result.segments])
    q_values = iter(benjamini_hochberg(p_values).tolist())
    finished = []
    for result in results:
        segments = [replace(segment, q_value=next(q_values)) for segment in result.segments]
        segments = [
            replace(segment, harmed=segment.q_value < ALPHA and (segment.lift or 0) < -result.margin)
            for segment in segments
        ]
        passed = result.verdict in PASSING and not any(segment.harmed for segment in segments)
        result = replace(result, segments=segments, passed=passed)
        finished.append(replace(result, headline=headline(result), notes=notes(result)))
    return finished


def count_gaps(experiment: Experiment, labels: pl.DataFrame, unlabelled: str) -> Gaps:
    problems = count_problems(labels)
    gone = experiment.slots.filter(pl.col("pair").is_in(labels.filter("image_gone")["pair"].cast(pl.UInt32).implode()))
    in_control, in_treatment = (gone.filter(pl.col("treated") == arm)["pair"].n_unique() for arm in (False, True))
    return Gaps(unlabelled, sum(problems.values()), problems, in_control, in_treatment)


def per_query_table(graded: Graded) -> pl.DataFrame:
    """Each query's scores, which are null if they need a missing label, and bounds for its change."""
    # A budget's measures are estimates. Here a pair that it did not draw is simply unknown.
    whole = graded if graded.draw is None else replace(graded, draw=None, label_error=None)
    experiment, grades, rankings, measures = whole.experiment, whole.grades, whole.rankings, whole.measures
    unknown, query = np.isnan(grades)[rankings.pair], rankings.match_query[rankings.match]

    def where_known(values: Floats, weights: Floats, absent: np.ndarray) -> pl.Series:
        lacking = absent | (sum_by(query, unknown * np.abs(weights), rankings.queries) > 0)
        return pl.Series(np.where(lacking, np.nan, values)).fill_nan(None)

    level, delta = measures.level.point.value, measures.delta.point.value
    figures = pl.DataFrame(
        {
            "share": experiment.shares,
            "control": where_known(level, rankings.control, rankings.lacks_control),
            "treatment": where_known(level + delta, rankings.treatment, rankings.lacks_treatment),
            "delta": where_known(delta, rankings.moves, rankings.absent),
            "delta_low": measures.delta.low.value,
            "delta_high": measures.delta.high.value,
            "absent_from": pl.Series([None, "control", "treatment", "both"]).gather(
                rankings.lacks_control + 2 * rankings.lacks_treatment
            ),
        }
    )
    segments = experiment.query_segments.drop(*experiment.names.columns, *figures.columns, strict=False)
    return experiment.names.hstack([*segments, *figures])
