"""Which arms cannot be told from the best: paired tests against the leader, with Holm's correction."""

from dataclasses import replace

import numpy as np

from relgauge.stats.arrays import Floats
from relgauge.stats.design import Domain
from relgauge.stats.estimator import Measure, estimate


def lead_p_value(domain: Domain, least_lead: Measure) -> float:
    """The p-value of a paired test that the leader is ahead, in the worst case for the missing labels.

    It allows for the labels' errors. If every query counts once, it is the t-test. Under traffic weights a few queries
    dominate, so it is also corrected for skew, as a verdict is.
    """
    found = estimate(domain, least_lead)
    if (domain.repeats == 1).all() and np.ptp(domain.weight) == 0 and least_lead.noise is None:
        found = replace(found, skew=0.0, max_weight=0.0)
    return found.conservative_p_value if found.value > 0 else 1.0


def holm(p_values: Floats) -> Floats:
    """The p-values, adjusted by Holm's step-down method."""
    order = np.argsort(p_values)
    adjusted = np.empty(len(order))
    adjusted[order] = np.maximum.accumulate(p_values[order] * np.arange(len(order), 0, -1))
    return np.minimum(adjusted, 1)
