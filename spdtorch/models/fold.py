"""One split of the clips. It needs no torch, so neither do the protocols that make it."""

from typing import NamedTuple

import numpy as np


class Fold(NamedTuple):
    """The indices of the clips that one fold of a protocol trains and tests on."""

    name: str
    train: np.ndarray
    test: np.ndarray
