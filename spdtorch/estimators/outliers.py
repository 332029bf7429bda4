"""How far from a centre is too far: the rule of the Riemannian potato (Barachant et al., 2013)."""

from typing import NamedTuple, Self

import numpy as np


def _log(distances: np.ndarray) -> np.ndarray:
    return np.log(np.maximum(distances, np.finfo(np.float64).tiny))


class Spread(NamedTuple):
    """The mean and standard deviation of the logs of some distances, which are roughly normal."""

    mean: float
    deviation: float

    @classmethod
    def of(cls, distances: np.ndarray) -> Self:
        logs = _log(distances)
        return cls(float(logs.mean()), float(logs.std()))

    def z_scores(self, distances: np.ndarray) -> np.ndarray:
        return (_log(distances) - self.mean) / max(self.deviation, 1e-12)

    def limit(self, z_score: float) -> float:
        """Return the distance that has this z-score."""
        return float(np.exp(self.mean + z_score * self.deviation))
