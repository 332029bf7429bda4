"""The main job: descriptors once, then every fold of a protocol."""

from collections.abc import Sequence
from time import perf_counter

import numpy as np
import torch

from spdtorch.estimators.base import Model
from spdtorch.evaluation.candidates import Candidate, candidates
from spdtorch.evaluation.design import Design
from spdtorch.evaluation.grid import Grid
from spdtorch.evaluation.permutation import PERMUTATIONS
from spdtorch.evaluation.protocols import LeaveOneSubjectOut, Protocol
from spdtorch.evaluation.results import Evaluation
from spdtorch.evaluation.trial import Trial, inner_folds
from spdtorch.motion import Prepared
from spdtorch.motion.descriptor import Descriptor
from spdtorch.recognition.annotations import targets_of
from spdtorch.recognition.people import Centring, People
from spdtorch.recognition.store import Store
from spdtorch.runtime.cache import Cache
from spdtorch.runtime.errors import OptionError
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
    baseline: str | None = None,
    store: Store | None = None,
    tune: Grid | None = None,
    permutations: int = 0,
    calibrate: bool = False,
    by: Sequence[str] | None = None,
) -> Evaluation:
    """Score ``model`` on the clips under ``protocol``, which is leave-one-subject-out unless given.

    Clips that have ratings are scored on those, and others on their labels.

    Args:
        seed: Shuffles the folds and the permutations, and seeds a model whose own ``seed`` is None.
        recentre: Subtract each subject's mean from its clips, which uses the test subject's unlabelled clips.
        baseline: Compare each clip with the same subject's clips of this label, and score the other labels.
        store: Calls that share one, made from the same clips and descriptor, compute their descriptors once.
        tune: Values to choose among inside each fold's training clips, as in ``{"model.k": [1, 3]}``.
        permutations: How many times to repeat all of it under shuffled labels, for a p-value.
        calibrate: Prepare the result's ``probabilities`` and ``reasons`` on the way, which spares a second pass.
        by: Columns of the data set, for each value of which the results give the scores.

    >>> from spdtorch.models import Prototype
    >>> from spdtorch.motion import prepare
    >>> from spdtorch.synthetic import Walkers
    >>> evaluate(prepare(Walkers(16)), Descriptor(), Prototype()).confusion.shape
    (5, 5)
    """
    targets_of(prepared)  # refuses clips without labels
    PERMUTATIONS.check("permutations", permutations)
    protocol = protocol or LeaveOneSubjectOut()
    store = store or Store(prepared, descriptor, device, cache)
    if store.clips is not prepared or store.descriptor.settings != descriptor.settings:
        raise OptionError("the store was made from other clips or another descriptor: make one for these")
    design = Design(People(prepared, Centring(recentre, baseline), store.cache), protocol, seed)
    targets, folds = design.targets, design.folds
    model.check_targets(targets)
    # These refuse now what would fail after the descriptors.
    titles = [by] if isinstance(by, str) else by or ()
    columns = {title: [design.prepared.clips[i].column(title) for i in design.tested] for title in titles}
    if tune:
        for fold in folds:
            inner_folds(fold, targets, design.takes)

    real, null = Trial(targets, bool(tune), calibrate), list[Trial]()
    scores, chosen = np.full((len(targets), len(targets.names)), -np.inf), dict[int, Candidate]()
    timings, start = {"descriptors": 0.0, "classification": 0.0}, perf_counter()
    for candidate in candidates(store, model.seeded(seed), tune, design.people, declining=calibrate):
        described = perf_counter()
        for i, fold_scores in real.offer(candidate, folds).items():
            scores[folds[i].test], chosen[i] = fold_scores, candidate
        if not null:  # no sooner, since the shuffling needs the controls, and they the descriptors
            null = [Trial(relabelled, bool(tune)) for relabelled in design.shuffled(permutations)]
        for trial in progress(null, "permutations"):
            trial.offer(candidate, design.split(trial.targets))
        timings["descriptors"] += described - start
        start = perf_counter()
        timings["classification"] += start - described
    by_fold, null_scores = [chosen[i] for i in range(len(folds))], [trial.score for trial in null]
    return Evaluation(design, scores, by_fold, timings, real.judged, null_scores, columns)
