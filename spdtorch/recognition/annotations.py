"""What a data set says of its clips, as the arrays that a model trains on."""

from collections.abc import Sequence
from dataclasses import replace
from statistics import fmean

import numpy as np

from spdtorch.estimators.inputs import refuse_ratings
from spdtorch.estimators.targets import Ratings, Targets
from spdtorch.io import Clip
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
    """Return what a model is to learn of the clips: their mean ratings, or else their labels.

    A label that several raters chose is soft. Choices that are no clip's commonest are not learned.
    """
    if isinstance(prepared, Prepared) and any(clip.ratings for clip in prepared.clips):
        return _ratings(prepared.clips)
    hard = Targets.of(*targets(prepared))
    if not any(clip.votes for clip in prepared.clips):
        return hard
    votes = [clip.votes or (clip.label,) for clip in prepared.clips]
    return replace(
        hard, soft=np.array([[own.count(name) / len(own) for name in hard.names] for own in votes])
    )


def _ratings(clips: Sequence[Clip]) -> Ratings:
    names = dict.fromkeys(name for clip in clips for name in clip.ratings)
    for name in names:
        if bare := [clip.name for clip in clips if not clip.ratings.get(name)]:
            raise DataError(f"training needs the {name} of every clip: give it for {listed(bare)}")
    means = {name: [fmean(clip.ratings[name]) for clip in clips] for name in names}
    return Ratings.named(means, [clip.subject for clip in clips])
