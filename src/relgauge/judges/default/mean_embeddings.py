"""Some pictures and some queries, such as those of one language, are a little like everything. This takes that out."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

USUAL_SIGNALS = 3


class MeanEmbeddings(NamedTuple):
    """The mean embeddings of the labelled pairs."""

    picture: NDArray[np.float32]
    query: NDArray[np.float32]

    @classmethod
    def of(cls, pictures: NDArray[np.floating], queries: NDArray[np.floating]) -> "MeanEmbeddings":
        return cls(pictures.mean(axis=0, dtype=np.float32), queries.mean(axis=0, dtype=np.float32))

    def own(self, pictures: NDArray[np.floating], queries: NDArray[np.floating]) -> list[NDArray[np.float32]]:
        """The directions in which each differs from the usual."""
        parts = pictures - self.picture, queries - self.query
        return [part / np.linalg.norm(part, axis=1, keepdims=True).clip(1e-6) for part in parts]

    def signals(self, pictures: NDArray[np.floating], queries: NDArray[np.floating]) -> NDArray[np.float32]:
        """For each pair, how each half takes to the usual other half, and how alike their own directions are."""
        own_pictures, own_queries = self.own(pictures, queries)
        terms = 10 * pictures * self.query, 10 * queries * self.picture, 3 * own_pictures * own_queries
        return np.column_stack(np.broadcast_arrays(*(term.sum(axis=1) for term in terms)))
