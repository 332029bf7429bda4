"""The default model: kernel ridge on several views of the motion."""

from collections.abc import Iterator, Sequence
from dataclasses import fields

import torch
from torch import Tensor

from spdtorch.estimators.base import State, Tested, Trained
from spdtorch.estimators.fold import Fold
from spdtorch.estimators.kernels import View
from spdtorch.estimators.ridge import Ridge
from spdtorch.estimators.rows import Rows
from spdtorch.estimators.targets import Targets
from spdtorch.motion.descriptor import Descriptor
from spdtorch.motion.descriptor.options import ViewOptions
from spdtorch.motion.descriptor.views import Views
from spdtorch.recognition.mirroring import find_sides, fold
from spdtorch.recognition.options import MultiviewOptions

# The matrix logs are most of a row. With a linear kernel, the model need not store them for each training clip.
_LINEAR = ("phases", "whole clip")
# Each view's weight in three kernels. In the first, the phases count as much as the six small views together.
# The last is small, and so in effect penalised more: it gives the blend a cautious fit for noisy labels.
_WEIGHTS = {"phases": (1 / 2, 1, 0), "whole clip": (1 / 6, 0, 0.1)}
_SMALL_VIEW = (1 / 12, 0, 0)


class Multiview(Ridge, MultiviewOptions):
    """Kernel ridge on the ``Views`` together, on the phases alone and on the whole clip alone, blended.

    Actions are told apart by their phases, and emotions more by effort and posture. The blend finds which, on
    left-out training subjects. In a scikit-learn pipeline it follows ``Views()``.

    Args:
        penalty: The ridge, in units of a view's variance, for 100 training clips. It grows as the square
            root of their number. With None, several are blended.
        landmarks: Past one and a half times this many training clips, clips are compared with at most this
            many of them, so that time and memory grow linearly. With None, the fit is always exact.
        mirror: Give a movement and its mirror image the same scores, unless left-out training subjects show
            that labels are sides. It needs the markers' names, so it does not act on bare vectors.
        smoothing: The standard deviation of a Gaussian moving average over the frames, in seconds.
        jitter: The size of step, in body sizes, below which effort and coordination see no movement.
        velocity_gain, floor_gain: The phases' velocity and noise floor, as multiples of the descriptor's.
        matrix_markers: The most markers in the phases and the whole clip. The other views have them all.
    """

    name = "multiview"

    def describer(self, descriptor: Descriptor) -> Views:
        own = {field.name: getattr(self, field.name) for field in fields(ViewOptions)}
        views = Views(**descriptor.settings | own)
        views.edition = self.edition
        return views

    def views(self, width: int) -> list[View]:
        kernels = 3 if self.edition.whole_clip else 2
        return [
            View(columns, name in _LINEAR, _WEIGHTS.get(name, _SMALL_VIEW)[:kernels])
            for name, columns in self.describer(Descriptor()).columns(width).items()
        ]

    @property
    def most_landmarks(self) -> int | None:
        return self.landmarks

    def tried(self, count: int) -> Sequence[float]:
        # With noisy labels, the best ridge of a kernel fit grows as about the square root of the clips.
        return [penalty * (count / 100) ** 0.5 for penalty in super().tried(count)]

    def sides(self, rows: Rows, targets: Targets, folds: Sequence[Fold]) -> list[list[str]]:
        """Return, for each fold, the targets that its training clips show to be sides, in words."""
        if not (self.mirror and rows.mirror):
            return [[] for _ in folds]
        return find_sides(rows, self.views(rows.width), targets, folds)

    def train(self, rows: Rows, targets: Targets) -> Trained:
        if not (self.mirror and rows.mirror) or self.sides(rows, targets, [Fold.of_all(len(rows))])[0]:
            return super().train(rows, targets)
        state, held_out = super().train(fold(rows, rows.mirror), targets)
        order, signs = map(torch.from_numpy, rows.mirror)
        return Trained(state | {"mirror_order": order, "mirror_signs": signs}, held_out)

    def score_rows(self, state: State, rows: Rows) -> Tensor:
        if "mirror_order" in state:
            order, signs = (state[f"mirror_{part}"].numpy(force=True) for part in ("order", "signs"))
            rows = fold(rows, (order, signs))
        return super().score_rows(state, rows)

    def cross_validate(self, rows: Rows, targets: Targets, folds: Sequence[Fold]) -> Iterator[Tested]:
        sided, mirror = list(map(bool, self.sides(rows, targets, folds))), rows.mirror
        plain = super().cross_validate(rows, targets, folds)
        if not (self.mirror and mirror) or all(sided):
            return plain
        alike = super().cross_validate(rows.remembered("folded", lambda: fold(rows, mirror)), targets, folds)
        if not any(sided):
            return alike
        return (one if sides else other for sides, one, other in zip(sided, plain, alike, strict=True))
