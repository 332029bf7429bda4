"""Choosing settings on all the clips, for a model that is then trained on them and saved."""

from typing import Any, NamedTuple

import numpy as np
import torch

from spdtorch.estimators.base import Model
from spdtorch.estimators.fold import Fold
from spdtorch.evaluation.candidates import candidates
from spdtorch.evaluation.grid import Grid
from spdtorch.evaluation.trial import Trial, inner_folds
from spdtorch.motion import Prepared
from spdtorch.motion.descriptor import Descriptor
from spdtorch.recognition.annotations import targets_of
from spdtorch.recognition.people import Centring, People
from spdtorch.recognition.store import Store, number_takes
from spdtorch.runtime.cache import Cache


class Tuned(NamedTuple):
    """Copies of the descriptor and the model, with the chosen ``options`` set in them."""

    descriptor: Descriptor
    model: Model
    options: dict[str, Any]


def choose(
    prepared: Prepared,
    descriptor: Descriptor,
    model: Model,
    tune: Grid,
    *,
    device: str | torch.device = "auto",
    cache: Cache | None = None,
    seed: int = 0,
    recentre: bool = False,
    baseline: str | None = None,
) -> Tuned:
    """Return the combination in ``tune`` that scores best on left-out subjects, as a fold of ``evaluate`` does.

    >>> from spdtorch.models import NearestNeighbours
    >>> from spdtorch.motion import prepare
    >>> from spdtorch.synthetic import Walkers
    >>> tuned = choose(prepare(Walkers(20, subjects=2)), Descriptor(), NearestNeighbours(), {"model.k": [3, 5]})
    >>> tuned.options == {"model.k": tuned.model.k}
    True
    """
    targets_of(prepared)  # refuses clips without labels
    people = People(prepared, Centring(recentre, baseline), cache)
    targets = targets_of(people.scored)
    model.check_targets(targets)
    clips = np.arange(len(targets))
    fold = Fold("all", clips, clips[:1])  # its test clip plays no part in the choice
    inner_folds(fold, targets, number_takes(people.scored.clips))  # refuses now what would fail later
    trial, store = Trial(targets, tuning=True), Store(prepared, descriptor, device, cache)
    for candidate in candidates(store, model.seeded(seed), tune, people):
        if trial.offer(candidate, [fold]):
            best = Tuned(candidate.descriptor, candidate.model, candidate.options)
    return best
