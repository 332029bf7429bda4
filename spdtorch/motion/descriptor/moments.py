"""The features of Kapur et al. (2005): means and standard deviations of each marker's motion."""

import numpy as np
import torch
from torch import Tensor

from spdtorch.motion import Layout
from spdtorch.motion.descriptor.covariance import Descriptor, marker_count
from spdtorch.motion.descriptor.kinematics import Motion, derivatives, normalise


class Moments(Descriptor):
    """Kapur et al.'s ``15 markers`` features: five statistics of each coordinate.

    The paper uses ``frame="lab", scale=False``. ``floor`` and ``ridge`` concern matrices and play no part.
    """

    def describe(self, motion: Motion) -> Tensor:
        motion = normalise(motion, self.frame, self.axes, self.scale)
        position, velocity, acceleration = derivatives(motion, self.step)
        means = [velocity.mean(), acceleration.mean()]
        deviations = [position.std(), velocity.std(), acceleration.std()]
        return torch.cat([*means, *deviations], 1)

    def feature_markers(self, layout: Layout | int) -> np.ndarray:
        return np.tile(np.arange(marker_count(layout)).repeat(3), (2, 5))
