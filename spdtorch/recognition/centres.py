"""A person's centre: what is taken out of their rows, given the rows of their reference clips."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import compress
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from spdtorch.estimators.rows import Rows
from spdtorch.io import Clip
from spdtorch.motion.descriptor import Descriptor
from spdtorch.motion.descriptor.views import Views
from spdtorch.runtime.errors import DataError

# A baseline take holds its own chance variation as well as the person's style, so it is not subtracted whole.
BASELINE_SHARE = 0.7
# A new baseline is unusual at this many times the distance of the furthest training subject's from the others'.
_MARGIN = 2.5
# A view that varies less than this does so by rounding alone, and must not be magnified.
_LEAST_VARIANCE = 1e-18


class Centre(NamedTuple):
    """A person's rows become ``(row - offset) / scale``."""

    offset: Tensor
    scale: Tensor | float = 1.0


def views_of(describer: Descriptor, width: int) -> list[slice]:
    """Return the columns of each view. A matrix's log has none: its metric fixes the scale of its entries."""
    return list(describer.columns(width).values()) if isinstance(describer, Views) else []


def mean_row(rows: Rows, clips: Sequence[Clip], function: Callable[[Tensor], Tensor] = lambda x: x) -> Tensor:
    """Return the mean of a function of the rows, in which a clip counts once, however many windows it has."""
    _, clip, windows = np.unique(list(map(id, clips)), return_inverse=True, return_counts=True)
    shares = torch.as_tensor(1 / (windows[clip] * len(windows)), dtype=rows.dtype, device=rows.device)
    mean = shares.new_zeros(rows.width)
    for part, block in rows.blocks():
        mean += shares[part] @ function(block)
    return mean


def own_mean(rows: Rows, clips: Sequence[Clip], views: Sequence[slice]) -> Centre:
    """Return the rows' mean and, in ``views``, their spread: people also differ in how much they express."""
    mean = mean_row(rows, clips)
    if not views:
        return Centre(mean)
    variances = mean_row(rows, clips, lambda block: (block - mean).square())
    for view in views:
        # A few clips give a poor variance, so each feature's is averaged with that of its view.
        pooled = variances[view].mean()
        variances[view] = ((variances[view] + pooled) / 2).where(pooled > _LEAST_VARIANCE, 1)
    return Centre(mean, variances.sqrt())


@dataclass(frozen=True)
class Baselines:
    """The training subjects' baselines: their mean, and for each view the squared distance that is unusual."""

    mean: np.ndarray
    limits: np.ndarray

    @classmethod
    def of(cls, means: Callable[[], Iterable[Tensor]], count: int, views: Sequence[slice]) -> Self:
        """Summarise ``count`` subjects' mean baseline rows, which ``means`` yields anew at each call."""
        mean = sum(row.numpy(force=True).astype(float) for row in means()) / count
        squares = np.max([_squares(row.numpy(force=True) - mean, views) for row in means()], 0)
        return cls(np.asarray(mean), squares * (_MARGIN * count / max(count - 1, 1)) ** 2)

    def centre(self, baseline: Tensor, views: Sequence[slice]) -> Centre:
        """Return a new person's centre.

        Where their baseline is far from all that were trained on, as in another lab, the difference is no chance
        variation. Then the share that would be left in is taken out too.
        """
        excess = baseline.numpy(force=True) - self.mean
        is_usual = _squares(excess, views) <= self.limits
        for view in compress(views or [slice(None)], is_usual):
            excess[view] = 0
        return Centre(BASELINE_SHARE * baseline + (1 - BASELINE_SHARE) * baseline.new_tensor(excess))

    def check(self, width: int, views: Sequence[slice]) -> None:
        shapes = self.mean.shape, self.limits.shape
        if shapes != ((width,), (len(views) or 1,)) or not np.isfinite(self.mean).all():
            raise DataError("its baselines do not suit its rows")


def _squares(row: np.ndarray, views: Sequence[slice]) -> np.ndarray:
    return np.array([row[view] @ row[view] for view in views or [slice(None)]])
