"""The main job: descriptors once, then every fold of a protocol."""

from time import perf_counter

import numpy as np
import torch

from spdtorch.evaluation.protocols import LeaveOneSubjectOut, Protocol
from spdtorch.evaluation.results import Evaluation
from spdtorch.models.base import Model, number, targets
from spdtorch.motion import Prepared
from spdtorch.motion.descriptor import Descriptor
from spdtorch.motion.storage.rows import Rows
from spdtorch.motion.storage.store import Store
from spdtorch.runtime.cache import Cache
from spdtorch.runtime.errors import DataError, OptionError
from spdtorch.runtime.progress import progress


def evaluate(
    prepared: Prepared,
    descriptor: Descriptor,
    model: Model,
    protocol: Protocol | None = None,
    *,
    device: str | torch.device = "auto",
    cache: Cache | None = None,
    seed: int = 0,
    recentre: bool = False,
    store: Store | None = None,
) -> Evaluation:
    """Score ``model`` on the clips under ``protocol``, which is leave-one-subject-out unless given.

    ``seed`` shuffles the folds, and seeds a model whose own ``seed`` is None. ``recentre`` subtracts each
    subject's mean from its clips, which uses the test subject's unlabelled clips. Calls that share a
    ``store``, made from the same clips and descriptor, compute their descriptors once.

    >>> from spdtorch.models import Prototype
    >>> from spdtorch.motion import prepare
    >>> from spdtorch.synthetic import Walkers
    >>> evaluate(prepare(Walkers(16)), Descriptor(), Prototype()).confusion.shape
    (5, 5)
    """
    labels, subjects = targets(prepared)
    protocol = protocol or LeaveOneSubjectOut()
    store = store or Store(prepared, descriptor, device, cache)
    if store.clips is not prepared or store.descriptor.settings != descriptor.settings:
        raise OptionError("the store was made from other clips or another descriptor: make one for these")
    model = model.seeded(seed)
    model.check()
    names, classes = np.unique(labels, return_inverse=True)
    folds = protocol.split(labels, subjects, seed)
    for fold in folds:
        if len(seen := names[np.unique(classes[fold.train])].tolist()) < 2:
            raise DataError(
                f"fold {fold.name!r} would train on the labels {seen} alone: it needs two or more"
            )

    start = perf_counter()
    rows = store.rows(model)
    if recentre:
        rows = _recentre(rows, number(subjects), model)
    described = perf_counter()
    scores = np.full((len(classes), len(names)), -np.inf)
    results = model.cross_scores(rows, classes, number(subjects), folds)
    for fold, result in zip(progress(folds, "folds"), results, strict=True):
        scores[np.ix_(fold.test, np.unique(classes[fold.train]))] = result.numpy(force=True)
    timings = {"descriptors": described - start, "classification": perf_counter() - described}
    describer = model.describer(descriptor)
    return Evaluation(prepared, describer, model, protocol, folds, scores, rows, timings, recentre)


def _recentre(rows: Rows, subjects: np.ndarray, model: Model) -> Rows:
    if model.chart == "euclid":
        raise OptionError("re-centring subtracts mean logs: use it with the logeuclid or logchol metric")
    centred = Rows.empty(len(rows), rows.width, rows.dtype, rows.device)
    for subject in range(subjects.max() + 1):
        own = np.flatnonzero(subjects == subject)
        centre = rows[own].means(np.zeros(len(own), int))
        for part, block in rows[own].blocks():
            centred[own[part]].write(block - centre)
    return centred
