"""Why pairs got no label."""

import polars as pl

from relgauge.common.errors import InputError, ServiceUnavailable


def require_labels(labels: pl.DataFrame) -> None:
    """Refuse a result of `Labeller.label` in which almost no pair has a label: that means wrong input, or an outage."""
    problems = count_problems(labels)
    if problems and sum(problems.values()) >= 0.99 * labels.height:
        from relgauge.images.fetching import Unreachable  # a run on a table of labels need not import it

        problem = next(iter(problems))
        example = labels.filter(pl.col("problem") == problem)["item_id"][0]
        raise (ServiceUnavailable if problem.endswith(Unreachable.SUFFIX) else InputError)(
            f"{sum(problems.values()):,} of the {labels.height:,} pairs cannot be judged. For {problems[problem]:,} of "
            f"them, such as the item {example!r}, {problem}. Check the items table and its images, then run again"
        )


def count_problems(labels: pl.DataFrame) -> dict[str, int]:
    """Each problem with its number of pairs, the commonest first."""
    counts = labels["problem"].drop_nulls().value_counts()
    return dict(counts.sort("count", "problem", descending=[True, False]).iter_rows())
