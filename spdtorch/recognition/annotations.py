"""What a data set says of its clips, as the arrays that a model trains on."""

import numpy as np

from spdtorch.estimators.inputs import refuse_ratings
from spdtorch.estimators.targets import Targets
from spdtorch.motion import Prepared
from spdtorch.runtime.errors import DataError
from spdtorch.runtime.wording import listed


def targets(prepared: Prepared) -> tuple[np.ndarray, np.ndarray]:
    """Return the labels and subjects of clips to train on."""
    if not isinstance(prepared, Prepared):
        raise DataError(f"training takes spdtorch.motion.prepare(dataset), not a {type(prepared).__name__}")
    if bare := [clip.name for clip in prepared.clips if not clip.label]:
        raise DataError(f"training needs a label for every clip: give one to {listed(bare)}")
    labels, subjects = np.array([(clip.label, clip.subject) for clip in prepared.clips]).T
    refuse_ratings(labels)
    return labels, subjects


def targets_of(prepared: Prepared) -> Targets:
    """Return what a model is to learn of the clips."""
    return Targets.of(*targets(prepared))
