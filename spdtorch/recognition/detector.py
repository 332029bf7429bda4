"""What a model of events knows besides its scores: which windows to try, and how far to trust the best."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from scipy.special import expit

from spdtorch.runtime.errors import DataError

BACKGROUND = "(background)"
"""The label of whatever is no event."""

_MOST_LENGTHS, _LONGEST = 100, 1e6


@dataclass(frozen=True)
class Detector:
    """Turns a window's lead, its best label's score less the runner-up's, into the probability of an event.

    Attributes:
        lengths: Those of the windows, in seconds, from the shortest.
        ranges: For each label but the background, the shortest and longest window that may have it.
        slope, intercept: The log odds of an event are ``slope * lead + intercept``.
        threshold: The least probability of an event that is reported.
    """

    lengths: list[float]
    ranges: dict[str, list[float]]
    slope: float = 1.0
    intercept: float = 0.0
    threshold: float = 0.0

    def probability(self, lead: np.ndarray | float) -> np.ndarray:
        return expit(self.slope * lead + self.intercept)

    @classmethod
    def from_json(cls, about: dict[str, Any]) -> Self:
        """Rebuild it from its fields, or raise ``DataError`` if they are not sound."""
        detector = cls(**about)
        lengths, ranges = np.array(detector.lengths, float), np.array(list(detector.ranges.values()), float)
        if not (
            set(about) == set(vars(detector))
            and lengths.ndim == 1
            and 0 < len(lengths) <= _MOST_LENGTHS
            and (np.diff([0, *lengths, _LONGEST]) > 0).all()
            and ranges.shape[1:] == (2,)
            and np.isfinite([*ranges.flat, detector.slope, detector.intercept]).all()
            and detector.slope > 0
            and 0 <= detector.threshold <= 1
        ):
            raise DataError("its settings for events are out of range")
        return detector
