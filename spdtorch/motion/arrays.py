"""What lets one cleaning serve NumPy's arrays and torch's tensors. Torch is imported only for a tensor."""

from types import ModuleType
from typing import TYPE_CHECKING, TypeVar

import numpy as np
from numpy.typing import ArrayLike

if TYPE_CHECKING:
    from torch import Tensor

Frames = TypeVar("Frames", np.ndarray, "Tensor")


def library(frames: Frames) -> ModuleType:
    """Return ``numpy`` or ``torch``, for the functions that the two spell alike."""
    if isinstance(frames, np.ndarray):
        return np
    import torch

    return torch


def like(frames: Frames, values: ArrayLike) -> Frames:
    """Return constant ``values`` in the form that can be computed with ``frames``."""
    return np.asarray(values) if isinstance(frames, np.ndarray) else frames.new_tensor(values)


def pick(frames: Frames, columns: list[int]) -> Frames:
    """Return a contiguous copy of some markers of (frames, markers, 3) positions."""
    return frames.take(columns, axis=1) if isinstance(frames, np.ndarray) else frames[:, columns]
