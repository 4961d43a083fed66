"""Head, torso, tail and single queries, by how often each was searched for."""

import re
from dataclasses import dataclass

import numpy as np

from relgauge.common.errors import InputError
from relgauge.stats.arrays import Floats, Indices

CLASSES = ("head", "torso", "tail", "single")
THIRDS = "33%,67%"


@dataclass(frozen=True)
class Cuts:
    head: float
    torso: float
    are_shares: bool

    @classmethod
    def parse(cls, text: str) -> "Cuts":
        if found := re.fullmatch(r"\s*(\d+(?:\.\d+)?)(%?)\s*[,; ]\s*(\d+(?:\.\d+)?)\2\s*", str(text)):
            head, torso = float(found[1]), float(found[3])
            if found[2] and 0 < head <= torso <= 100:
                return cls(head / 100, torso / 100, True)
            if not found[2] and head >= torso >= 1:
                return cls(head, torso, False)
        raise InputError(f"--cuts takes two rising shares such as {THIRDS}, or two falling counts such as 1000,50")

    def least_counts(self, counts: Floats) -> tuple[float, float]:
        """The least count of a head query and of a torso query. Queries of one count stay together."""
        if not self.are_shares:
            return self.head, self.torso
        values, queries = (array[::-1] for array in np.unique(counts, return_counts=True))
        volume = values * queries
        middle = (np.cumsum(volume) - volume / 2) / volume.sum()
        head, torso = (values[max(int((middle <= share).sum()) - 1, 0)] for share in (self.head, self.torso))
        return float(head), float(torso)

    def classify(self, counts: Floats) -> Indices:
        """Each query's place in CLASSES."""
        head, torso = self.least_counts(counts)
        classes = (counts < head).astype(np.int8) + (counts < torso)
        return np.where(counts == 1, np.int8(CLASSES.index("single")), classes)
