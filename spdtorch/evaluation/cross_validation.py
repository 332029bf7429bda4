"""The main job: descriptors once, then every fold of a protocol."""

from collections.abc import Sequence
from inspect import signature
from time import perf_counter

import numpy as np
import torch

from spdtorch.estimators.base import Model
from spdtorch.estimators.fold import Fold
from spdtorch.estimators.targets import Targets
from spdtorch.evaluation.candidates import Candidate, candidates
from spdtorch.evaluation.grid import Grid
from spdtorch.evaluation.permutation import PERMUTATIONS, shuffled
from spdtorch.evaluation.protocols import LeaveOneSubjectOut, Protocol
from spdtorch.evaluation.results import Evaluation
from spdtorch.evaluation.trial import Trial, inner_folds
from spdtorch.motion import Prepared
from spdtorch.motion.descriptor import Descriptor
from spdtorch.recognition.annotations import targets_of
from spdtorch.recognition.people import Centring, People
from spdtorch.recognition.store import Store, number_takes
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
    baseline: str | None = None,
    store: Store | None = None,
    tune: Grid | None = None,
    permutations: int = 0,
    calibrate: bool = False,
) -> Evaluation:
    """Score ``model`` on the clips under ``protocol``, which is leave-one-subject-out unless given.

    Args:
        seed: Shuffles the folds and the permutations, and seeds a model whose own ``seed`` is None.
        recentre: Subtract each subject's mean from its clips, which uses the test subject's unlabelled clips.
        baseline: Compare each clip with the same subject's clips of this label, and score the other labels.
        store: Calls that share one, made from the same clips and descriptor, compute their descriptors once.
        tune: Values to choose among inside each fold's training clips, as in ``{"model.k": [1, 3]}``.
        permutations: How many times to repeat all of it under shuffled labels, for a p-value.
        calibrate: Prepare the result's ``probabilities`` and ``reasons`` on the way, which spares a second pass.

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
    people = People(prepared, Centring(recentre, baseline), store.cache)
    prepared = people.scored
    targets, takes = targets_of(prepared), number_takes(prepared.clips)
    subjects = np.array([clip.subject for clip in prepared.clips])
    whole_takes = {"takes": takes} if "takes" in signature(protocol.split).parameters else {}

    def split(targets: Targets) -> list[Fold]:
        return protocol.split(targets.names[targets.classes], subjects, seed, **whole_takes)

    folds = split(targets)
    _check_folds(folds, targets, cut=bool(whole_takes) and len(np.unique(takes)) < len(takes))
    for fold in folds if tune else ():
        inner_folds(fold, targets, takes)  # refuses now what would fail after the descriptors
    real = Trial(targets, bool(tune), calibrate)
    null = [Trial(relabelled, bool(tune)) for relabelled in shuffled(targets, takes, permutations, seed)]

    scores, chosen = np.full((len(targets), len(targets.names)), -np.inf), dict[int, Candidate]()
    timings, start = {"descriptors": 0.0, "classification": 0.0}, perf_counter()
    for candidate in candidates(store, model.seeded(seed), tune, people, declining=calibrate):
        described = perf_counter()
        for i, fold_scores in real.offer(candidate, folds).items():
            scores[folds[i].test], chosen[i] = fold_scores, candidate
        for trial in progress(null, "permutations"):
            # Stratified folds have seen the labels too.
            trial.offer(candidate, split(trial.targets))
        timings["descriptors"] += described - start
        start = perf_counter()
        timings["classification"] += start - described

    by_fold = [chosen[i] for i in range(len(folds))]
    usual = max(by_fold, key=by_fold.count)
    return Evaluation(
        prepared,
        targets,
        usual.model.describer(usual.descriptor),
        usual.model,
        protocol,
        folds,
        scores,
        usual.rows,
        timings,
        recentre,
        baseline=people.centring.baseline,
        references=people.references,
        profiles=people.profiles,
        chosen=by_fold,
        temperatures=real.temperatures,
        null_scores=[trial.balanced_accuracy for trial in null],
    )


def _check_folds(folds: Sequence[Fold], targets: Targets, cut: bool) -> None:
    """Refuse folds that cannot learn. ``cut`` says that they had to keep several clips of a take together."""
    cure = "The clips of a take stay in one fold: record each label in more takes, or use protocol=loso"
    for fold in folds:
        if len(seen := targets[fold.train].names.tolist()) < 2:
            cause = f"fold {fold.name!r} would train on the labels {seen} alone: it needs two or more"
            raise DataError(f"{cause}. {cure}" if cut else cause)
    classes = targets.classes
    if cut and not any(np.isin(classes[test], classes[train]).any() for _, train, test in folds):
        raise DataError(f"nothing is left to test, because no fold trains on a label that it tests. {cure}")
