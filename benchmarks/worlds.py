"""Simulated search engines whose true effect is known, and experiments drawn from them through relgauge's own code."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import polars as pl

from relgauge.experiment.build import build_experiment
from relgauge.experiment.experiment import Experiment
from relgauge.experiment.traffic import Traffic
from relgauge.labelling.budget import BudgetSampler
from relgauge.labelling.graders import LabelCache

K = 10
POOL = 20
QUERIES = 4000
SEGMENTS = 8
_WEIGHTS = 1 / np.log2(np.arange(2, K + 2))


@dataclass
class KnownGrades:
    """Stands where a judge would, with a grade for each of an experiment's pairs."""

    grades: np.ndarray

    def grade(self, pairs: np.ndarray) -> pl.DataFrame:
        return pl.DataFrame({"label": self.grades[pairs]})


def spender(experiment: Experiment, grades: np.ndarray, rng: np.random.Generator) -> BudgetSampler:
    return BudgetSampler(experiment, LabelCache(len(grades), KnownGrades(grades), use="label", unlabelled="bound"), rng)


def assemble(
    control: pl.DataFrame, treatment: pl.DataFrame, k: int, rng: np.random.Generator, sample: pl.DataFrame | None = None
) -> Experiment:
    traffic = None if sample is None else Traffic.of_sample(sample)
    return build_experiment(
        control, treatment, k=k, traffic=traffic, segments=None, texts=None, absent="bound", rng=rng
    )[0]


@dataclass
class World:
    grades: np.ndarray  # query, item
    control: np.ndarray  # query, list, rank: an item, or -1 for an empty slot
    treatment: np.ndarray
    volume: np.ndarray
    stratum: np.ndarray
    draws: np.ndarray  # for each stratum

    def scores(self, lists: np.ndarray) -> np.ndarray:
        padded = np.column_stack([self.grades, np.ones(len(self.grades))])
        return (np.take_along_axis(padded[:, None], lists, 2) @ _WEIGHTS).mean(1) / (5 * _WEIGHTS.sum())

    def deltas(self) -> np.ndarray:
        return self.scores(self.treatment) - self.scores(self.control)

    def truth(self) -> tuple[float, float]:
        """Delta and lift."""
        delta = np.average(self.deltas(), weights=self.volume)
        return delta, delta / np.average(self.scores(self.control), weights=self.volume)

    def experiment(self, rng: np.random.Generator, *, segments: bool = False) -> tuple[Experiment, np.ndarray]:
        """A fresh sample of searches, and the true grade of each of its pairs."""
        drawn, weights = [], []
        for stratum, draws in enumerate(self.draws):
            volume = self.volume * (self.stratum == stratum)
            drawn.append(rng.choice(len(volume), draws, p=volume / volume.sum()))
            weights.append(np.full(draws, volume.sum() / draws))
        query = np.concatenate(drawn)
        sample = pl.DataFrame({"query": query, "stratum": self.stratum[query], "weight": np.concatenate(weights)})
        if segments:
            sample = sample.with_columns(segment=(pl.col("query") % SEGMENTS).cast(pl.String))
        queries, times = np.unique(query, return_counts=True)
        arms = [
            self._arm(lists, queries, times * share, rng)
            for lists, share in ((self.control, 0.9), (self.treatment, 0.1))
        ]
        experiment = assemble(*arms, K, rng, sample)
        pairs = experiment.named_pairs()
        return experiment, self.grades[pairs["query"].to_numpy(), pairs["item_id"].to_numpy()]

    def _arm(
        self, lists: np.ndarray, queries: np.ndarray, logged: np.ndarray, rng: np.random.Generator
    ) -> pl.DataFrame:
        personalised = lists.shape[1] > 1
        query = np.repeat(queries, np.maximum(rng.poisson(logged), 1)) if personalised else queries
        items = lists[query, rng.integers(lists.shape[1], size=len(query))]
        search, rank = np.nonzero(items >= 0)
        arm = pl.DataFrame(
            {"query": query[search], "search_id": search, "rank": rank + 1, "item_id": items[search, rank]}
        )
        return arm if personalised else arm.drop("search_id")


def _grades(rng: np.random.Generator) -> np.ndarray:
    return np.clip(np.rint(rng.normal(3, 0.8, (QUERIES, 1)) + rng.normal(0, 1, (QUERIES, POOL))), 1, 5)


def _ranked(scores: np.ndarray, noise: float | np.ndarray, rng: np.random.Generator, lists: int = 1) -> np.ndarray:
    noisy = scores[:, None] + np.reshape(noise, (-1, 1, 1)) * rng.normal(size=(QUERIES, lists, POOL))
    return np.argsort(-noisy, axis=2)[:, :, :K]


def _world(grades: np.ndarray, control: np.ndarray, treatment: np.ndarray, size: int, zipf: float = 0.0) -> World:
    return World(
        grades, control, treatment, np.arange(1.0, QUERIES + 1) ** -zipf, np.zeros(QUERIES, int), np.array([size])
    )


def broad(rng: np.random.Generator, size: int = 500) -> World:
    grades = _grades(rng)
    scores = grades + rng.normal(size=grades.shape)
    return _world(grades, _ranked(scores, 0.5, rng), _ranked(scores, 0.8, rng), size)


def sparse(rng: np.random.Generator, broken: float = 0.01) -> World:
    """2% of queries change: some a little, and the `broken` lose all but one of their results."""
    world = broad(rng, 400)
    luck = rng.random(QUERIES)
    world.treatment[luck > 0.02] = world.control[luck > 0.02]
    world.treatment[luck < broken, :, 1:] = -1
    return world


def heavy_head(rng: np.random.Generator) -> World:
    world = broad(rng)
    return _world(world.grades, world.control, world.treatment, 500, zipf=1.3)


def tiny_strata(rng: np.random.Generator) -> World:
    """Forty strata of two or three draws, unequal in weight and in spread."""
    grades, stratum = _grades(rng), np.arange(QUERIES) % 40
    scores = grades + rng.normal(size=grades.shape)
    treatment = _ranked(scores, rng.lognormal(-0.5, 0.8, 40)[stratum], rng)
    return World(
        grades, _ranked(scores, 0, rng), treatment, rng.lognormal(0, 1, 40)[stratum], stratum, rng.integers(2, 4, 40)
    )


def ceiling(rng: np.random.Generator) -> World:
    """Nearly all 5s, and the treatment lets more of the rest through."""
    grades = np.where(rng.random((QUERIES, POOL)) < 0.015, rng.integers(1, 5, (QUERIES, POOL)), 5.0)
    return _world(grades, _ranked(grades, 0.5, rng), _ranked(grades, 4, rng), 300)


def personalised(rng: np.random.Generator) -> World:
    """Each search has its own list, and the treatment logged a tenth of the searches."""
    grades = _grades(rng)
    scores = grades + rng.normal(size=grades.shape)
    return _world(grades, _ranked(scores, 1, rng, 40), _ranked(scores, 1.3, rng, 40), 1500, zipf=1.5)


def fine_scores(rng: np.random.Generator) -> World:
    """Every result is swapped for one that scores nearly the same, but 1% of queries are ruined."""
    grades, first = 5 - rng.uniform(0, 0.2, (QUERIES, POOL)), np.tile(np.arange(K), (QUERIES, 1, 1))
    grades[rng.random(QUERIES) < 0.01, K:] = 1
    return _world(grades, first, first + K, 600)


def rarely_broken_lists(rng: np.random.Generator) -> World:
    """Twenty personalised queries. In both arms one list in a hundred is all 1s, and the rest are alike."""
    grades = np.where(np.arange(POOL) < K, 5.0, 1.0) * np.ones((20, 1))
    lists = np.arange(K) + K * (np.arange(100) == 0)[:, None] * np.ones((20, 1, 1), int)
    return World(grades, lists, lists, 1 / np.arange(1, 21), np.zeros(20, int), np.array([2000]))


def shifted(world: World, among: np.ndarray, delta: float) -> World:
    """Change the volumes of the queries that gained, until the mean change `among` some queries is exactly `delta`."""
    excess = (world.deltas() - delta) * world.volume * among
    world.volume = np.where(
        excess > 0, world.volume * -excess[excess < 0].sum() / excess[excess > 0].sum(), world.volume
    )
    return world


def no_effect(make: Callable[[np.random.Generator], World]) -> Callable[[np.random.Generator], World]:
    return lambda rng: shifted(make(rng), np.ones(QUERIES, bool), 0)


def sparse_swap(rng: np.random.Generator) -> World:
    """Each arm breaks 1% of queries."""
    world = broad(rng, 400)
    luck, world.treatment = rng.random(QUERIES), world.control.copy()
    world.control[luck < 0.01, :, 1:] = world.treatment[luck > 0.99, :, 1:] = -1
    return world


def two_harmed_segments(rng: np.random.Generator) -> World:
    world = broad(rng)
    for segment in range(SEGMENTS):
        shifted(world, np.arange(QUERIES) % SEGMENTS == segment, -0.01 if segment < 2 else 0)
    return world


WORLDS = {
    "broad change": broad,
    "2% of queries": sparse,
    "heavy head": heavy_head,
    "tiny strata": tiny_strata,
    "ceiling of 5s": ceiling,
    "personalised, 90 to 10": personalised,
    "fine scores, 1% ruined": fine_scores,
    "no effect, rarely broken lists": rarely_broken_lists,
    "no effect, broad": no_effect(broad),
    "no effect, 2% of queries": no_effect(sparse_swap),
    "harm under 3 in n": lambda rng: sparse(rng, broken=0.004),
}
