"""Which body parts pushed a decision: the fold's model scores the clip again with each part made average."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from spdtorch.estimators.charts import flat_metric
from spdtorch.estimators.fold import evenly
from spdtorch.estimators.rows import Rows
from spdtorch.evaluation.candidates import Candidate
from spdtorch.evaluation.results import Evaluation
from spdtorch.motion import Layout
from spdtorch.motion.descriptor.covariance import Descriptor
from spdtorch.runtime.errors import MatrixError

_BATCH_NUMBERS = 2**22
# The mean is of a sample of the training clips; a smaller one where each needs a logarithm.
_AVERAGED_ROWS, _AVERAGED_MATRICES = 128, 32
# In the units of `Model.work`: what refitting may cost, and scoring as much again; and the least that a refit costs.
# A limit on time would give another page whenever the machine is busy.
_WORK, _LEAST_FIT = 1.5e9, 3e7
# At the usual effort, this many of the worst mistakes are explained whatever it costs.
_ALWAYS = 5


class Pushes(NamedTuple):
    """The predicted label's ``lead`` over its rival, or a rating, and how much of it each part's removal takes."""

    lead: float
    by_part: list[float]


class Occluder:
    """One fold's model, fitted again, that scores clips with one part's features at their training mean."""

    def __init__(self, run: Evaluation, fold: int, parts: Sequence[Sequence[int]]) -> None:
        chosen, train = run.chosen[fold], run.folds[fold].train
        self.model, self.rows, self.classes = chosen.model, chosen.rows, run.targets.columns(train)
        self.state = self.model.train(self.rows[train], run.targets[train]).state
        owners = _owners(chosen, run.prepared.layout)
        masks = np.array([np.isin(owners, markers).any(0) for markers in [[], *parts]])
        self.masks = torch.as_tensor(masks, device=self.rows.device)
        # Exchanging entries of a covariance could leave it indefinite. Exchanging those of its log cannot.
        describer = type(self.model.describer(chosen.descriptor))
        self.by_logs = self.model.chart == "euclid" and describer.describe is Descriptor.describe
        averaged = evenly(len(train), _AVERAGED_MATRICES if self.by_logs else _AVERAGED_ROWS)
        self.mean = self._read(train[averaged]).mean(0)

    def _read(self, clips: np.ndarray) -> Tensor:
        values = self.rows[clips].tensor()
        return _convert(values, "euclid", "logeuclid") if self.by_logs else values

    def scores(self, clips: np.ndarray, labels: int) -> np.ndarray:
        """Return (clips, 1 + parts, labels): the scores of each clip as it is, and then without each part."""
        scores = np.full((len(clips), len(self.masks), labels), -np.inf)
        size = max(1, _BATCH_NUMBERS // self.masks.numel())
        for start in range(0, len(clips), size):
            batch = clips[start : start + size]
            variants = torch.where(self.masks, self.mean, self._read(batch)[:, None]).flatten(0, 1)
            variants = _convert(variants, "logeuclid", "euclid") if self.by_logs else variants
            found = self.model.score_rows(self.state, Rows.of(variants)).unflatten(0, (len(batch), -1))
            scores[start : start + size, :, self.classes] = found.numpy(force=True)
        return scores


def _convert(rows: Tensor, source: str, target: str) -> Tensor:
    return flat_metric(target).embed(flat_metric(source).restore(rows))


def _owners(chosen: Candidate, layout: Layout) -> np.ndarray:
    return chosen.model.describer(chosen.descriptor).feature_markers(layout)


def _affordable(run: Evaluation, clips: np.ndarray, variants: int, effort: float) -> np.ndarray:
    """Return the leading ``clips`` that ``effort`` can score, of the leading folds that it can fit."""
    works, limit = {}, effort * _WORK
    for fold in dict.fromkeys(run.fold_of[clips].tolist()):
        chosen = run.chosen[fold]
        works[fold] = chosen.model.work(len(run.folds[fold].train), chosen.rows.width)
    always = clips[: max(1, int(_ALWAYS * min(effort, 1)))]
    folds = _leading(list(works), [max(work.fit, _LEAST_FIT) for work in works.values()], limit)
    clips = clips[np.isin(run.fold_of[clips], np.r_[folds, run.fold_of[always]])]
    costs = [variants * works[fold].score for fold in run.fold_of[clips]]
    return np.union1d(always, _leading(clips, costs, limit))


def _leading(items: ArrayLike, costs: Sequence[float], limit: float) -> np.ndarray:
    """Return the first item, and as many more as together cost at most ``limit``."""
    return np.asarray(items)[: 1 + np.count_nonzero(np.cumsum(costs[1:]) <= limit)]


def pushes(
    run: Evaluation, clips: np.ndarray, leads: np.ndarray, parts: Sequence[Sequence[int]], effort: float
) -> dict[int, Pushes]:
    """Explain the ``Verdicts.leads`` of as many of the tested ``clips`` as ``effort`` allows, the earlier first."""
    found: dict[int, Pushes] = {}
    clips = _affordable(run, clips, 1 + len(parts), effort)
    for fold in np.unique(run.fold_of[clips]).tolist():
        chosen, own = run.chosen[fold], clips[run.fold_of[clips] == fold]
        if _owners(chosen, run.prepared.layout).shape[1] != chosen.rows.width:
            continue  # a user's describer that does not say which markers its features concern
        try:
            scored = Occluder(run, fold, parts).scores(run.tested[own], len(run.labels))
        except MatrixError:
            continue  # singular covariances, which only the Euclidean metric accepts, have no logs
        for clip, scores in zip(own.tolist(), scored, strict=True):
            first, second = leads[clip]
            is_rating = second < 0
            # A model that is random without a seed may decide otherwise when it is fitted again.
            if is_rating or (np.isfinite(scores[:, leads[clip]]).all() and scores[0].argmax() == first):
                lead = scores[:, first] - (0 if is_rating else scores[:, second])
                found[clip] = Pushes(float(lead[0]), (lead[0] - lead[1:]).tolist())
    return found
