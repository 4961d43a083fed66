"""Temperature scaling: calibrates a judge's probabilities on held-out labels."""

import numpy as np
from numpy.typing import NDArray

_TEMPERATURES = np.geomspace(1 / 8, 8, 241)
_PRIOR = 2.0  # a prior towards 1, so that a few held-out pairs that are all right do not make a judge certain


def cross_entropy(logits: NDArray[np.floating], targets: NDArray[np.floating]) -> float:
    shifted = np.maximum(logits - logits.max(axis=1, keepdims=True), -1e4)
    return float((targets * (np.log(np.exp(shifted).sum(axis=1, keepdims=True)) - shifted)).sum(axis=1).mean())


def fit_temperature(logits: NDArray[np.floating], targets: NDArray[np.floating]) -> float:
    def cost(temperature: float) -> float:
        return cross_entropy(logits / temperature, targets) + _PRIOR * np.log(temperature) ** 2 / len(logits)

    return float(min(_TEMPERATURES, key=cost))
