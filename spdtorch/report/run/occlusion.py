"""Which body parts pushed a decision: the fold's model scores the clip again with each part made average."""

from collections.abc import Sequence
from time import perf_counter
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from spdtorch.evaluation.candidates import Candidate
from spdtorch.evaluation.results import Evaluation
from spdtorch.models.base import number, targets
from spdtorch.models.calibration import evenly
from spdtorch.motion import Layout
from spdtorch.motion.descriptor.covariance import Descriptor, flat_metric
from spdtorch.motion.storage.rows import Rows
from spdtorch.runtime.errors import MatrixError

_BATCH_NUMBERS = 2**22
_AVERAGED_MATRICES = 32


class Pushes(NamedTuple):
    """The predicted label's ``lead`` in score over its rival, and how much of it each part's removal takes."""

    lead: float
    by_part: list[float]


class Occluder:
    """One fold's model, fitted again, that scores clips with one part's features at their training mean."""

    def __init__(self, run: Evaluation, fold: int, parts: Sequence[Sequence[int]]) -> None:
        chosen, train = run.chosen[fold], run.folds[fold].train
        classes, subjects = (number(column)[train] for column in targets(run.prepared))
        self.model, self.rows, self.classes = chosen.model, chosen.rows, np.unique(classes)
        self.state = self.model.learn(self.rows[train], number(classes), number(subjects))
        owners = _owners(chosen, run.prepared.layout)
        masks = np.array([np.isin(owners, markers).any(0) for markers in [[], *parts]])
        self.masks = torch.as_tensor(masks, device=self.rows.device)
        # Exchanging entries of a covariance could leave it indefinite. Exchanging those of its log cannot.
        describer = type(self.model.describer(chosen.descriptor))
        self.by_logs = self.model.chart == "euclid" and describer.describe is Descriptor.describe
        if self.by_logs:
            self.mean = self._read(train[evenly(len(train), _AVERAGED_MATRICES)]).mean(0)
        else:
            self.mean = self.rows[train].means(np.zeros(len(train), int))[0]

    def _read(self, clips: np.ndarray) -> Tensor:
        values = self.rows[clips].tensor()
        return _convert(values, "euclid", "logeuclid") if self.by_logs else values

    def scores(self, clips: np.ndarray, labels: int) -> np.ndarray:
        """Return (clips, 1 + parts, labels): the scores of each clip as it is, and then without each part."""
        variants = torch.where(self.masks, self.mean, self._read(clips)[:, None]).flatten(0, 1)
        variants = _convert(variants, "logeuclid", "euclid") if self.by_logs else variants
        scores = np.full((len(variants), labels), -np.inf)
        scores[:, self.classes] = self.model.score_rows(self.state, Rows.of(variants)).numpy(force=True)
        return scores.reshape(len(clips), -1, labels)


def _convert(rows: Tensor, source: str, target: str) -> Tensor:
    return flat_metric(target).embed(flat_metric(source).restore(rows))


def _owners(chosen: Candidate, layout: Layout) -> np.ndarray:
    return chosen.model.describer(chosen.descriptor).feature_markers(layout)


def rivals(run: Evaluation) -> np.ndarray:
    """Return the class that each prediction beat: the true one or, if it was right, the runner-up."""
    truth, clips = np.searchsorted(run.labels, run.truth), np.arange(len(run.clips))
    others = run.scores.copy()
    others[clips, run.scores.argmax(1)] = -np.inf
    return np.where(np.isfinite(others[clips, truth]), truth, others.argmax(1))


def pushes(
    run: Evaluation, clips: np.ndarray, parts: Sequence[Sequence[int]], seconds: float
) -> dict[int, Pushes]:
    """Explain as many of the tested ``clips`` as ``seconds`` allow after the first refit, and at least one.

    Folds are refitted in the order of their first clip. Mistakes may use all of the time, and clips that
    were right only their fold's share.
    """
    found: dict[int, Pushes] = {}
    winners, losers, wrong = run.scores.argmax(1), rivals(run), run.truth != run.predicted
    folds = list(dict.fromkeys(run.fold_of[clips].tolist()))
    start, refit = perf_counter(), 0.0
    for turn, fold in enumerate(folds):
        began, chosen = perf_counter(), run.chosen[fold]
        if turn and began + refit > start + seconds:
            break
        if _owners(chosen, run.prepared.layout).shape[1] != chosen.rows.width:
            continue  # a user's describer that does not say which markers its features concern
        try:
            occluder = Occluder(run, fold, parts)
            refit, waiting, size = perf_counter() - began, clips[run.fold_of[clips] == fold], 1
            if turn == 0:
                start += refit  # or a slow fit would leave no time to use it
            while len(waiting):
                batch, waiting = waiting[:size], waiting[size:]
                for clip, scores in zip(
                    batch, occluder.scores(run.tested[batch], len(run.labels)), strict=True
                ):
                    pair = scores[:, [winners[clip], losers[clip]]]
                    # A model that is random without a seed may decide otherwise when it is fitted again.
                    if np.isfinite(pair).all() and scores[0].argmax() == winners[clip]:
                        leads = pair[:, 0] - pair[:, 1]
                        found[int(clip)] = Pushes(float(leads[0]), (leads[0] - leads[1:]).tolist())
                share = 1 if wrong[waiting].any() else (turn + 1) / len(folds)
                if perf_counter() > start + share * seconds:
                    break
                # Batches start small, so that a model that scores slowly overruns the time by little.
                size = min(2 * size, max(1, _BATCH_NUMBERS // occluder.masks.numel()))
            del occluder
        except MatrixError:
            continue  # singular covariances, which only the Euclidean metric accepts, have no logs
    return found
