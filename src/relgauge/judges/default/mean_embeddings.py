"""Features from mean-centred embeddings, which correct for pictures and queries that are similar to everything."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

MEAN_SIGNALS = 3


class MeanEmbeddings(NamedTuple):
    """The mean embeddings of the labelled pairs."""

    picture: NDArray[np.float32]
    query: NDArray[np.float32]

    @classmethod
    def of(cls, pictures: NDArray[np.floating], queries: NDArray[np.floating]) -> "MeanEmbeddings":
        return cls(pictures.mean(axis=0, dtype=np.float32), queries.mean(axis=0, dtype=np.float32))

    def centred(self, pictures: NDArray[np.floating], queries: NDArray[np.floating]) -> list[NDArray[np.float32]]:
        """Each embedding minus the mean, normalised."""
        parts = pictures - self.picture, queries - self.query
        return [part / np.linalg.norm(part, axis=1, keepdims=True).clip(1e-6) for part in parts]

    def signals(self, pictures: NDArray[np.floating], queries: NDArray[np.floating]) -> NDArray[np.float32]:
        """The picture's cosine with the mean query, the query's with the mean picture, and their centred cosine."""
        centred_pictures, centred_queries = self.centred(pictures, queries)
        terms = 10 * pictures * self.query, 10 * queries * self.picture, 3 * centred_pictures * centred_queries
        return np.column_stack(np.broadcast_arrays(*(term.sum(axis=1) for term in terms)))
