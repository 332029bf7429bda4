"""Nearest prototype under a log-Euclidean metric that is learned, as far as held-out subjects gain by it."""

from collections.abc import Iterator, Sequence
from itertools import islice
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import torch
from scipy.special import stdtrit
from torch import Tensor

from spdtorch.estimators.base import Model, State, Work, number
from spdtorch.estimators.fold import Fold
from spdtorch.estimators.learned_sample import DRAWN, GROUPS, Sample
from spdtorch.estimators.learned_training import Training
from spdtorch.estimators.options import LearnedOptions
from spdtorch.estimators.rows import Rows
from spdtorch.geometry import euclidean_distances
from spdtorch.linalg import pack, sqrtm, unpack
from spdtorch.linalg.products import sandwich, torch_matmul
from spdtorch.runtime.devices import room
from spdtorch.runtime.errors import ResourceError

if TYPE_CHECKING:
    from spdtorch.nn import LearnedMetric

# Early stopping: training ends when a run of this many rounds brings no better validation loss.
_PATIENCE = 6
# How sure a gain must be. With the few subjects of most data sets, a stricter test declines real gains.
_CONFIDENCE = 0.85


class _Candidate(NamedTuple):
    """A way to train, with the inner folds' metrics and the losses of the clips that they held out."""

    whitened: bool
    rounds: int
    metric: Tensor
    losses: np.ndarray


def _judged(folds: Training, ways: list[tuple[bool, int, Tensor]]) -> list[_Candidate]:
    losses = torch.stack([folds.held_out_losses(metric) for _, _, metric in ways]).numpy(force=True)
    return [_Candidate(*way, own) for way, own in zip(ways, losses, strict=True)]


def _if_better(new: _Candidate, old: _Candidate, subjects: np.ndarray) -> _Candidate:
    """Return ``new`` if it passes a paired, one-sided t-test: a gain from a few subjects is likely chance."""
    gains = np.bincount(number(subjects.ravel()), (old.losses - new.losses).ravel())
    error = gains.std(ddof=1) / len(gains) ** 0.5
    # A gain within the rounding of the losses is none, however well the subjects agree on it.
    rounding = np.finfo(old.losses.dtype).eps ** 0.5 * old.losses.sum() / len(gains)
    return new if gains.mean() > rounding + stdtrit(len(gains) - 1, _CONFIDENCE) * error else old


class Learned(Model, LearnedOptions):
    """Give each clip the label of the nearest class mean under a trained ``spdtorch.nn.LearnedMetric``.

    Inner folds over the training subjects choose whether to start from the plain metric or from one that
    whitens the scatter within classes, and how many rounds to train. If nothing clearly helps subjects that
    were held out, or with two subjects, where that cannot be told, the model is ``Prototype``. The scores are
    minus the distances.

    A round is one step, on a mini-batch from each subject, or from each of five groups of them. ``seed`` draws
    the clips, and ``rank`` is capped at the size of the matrices.
    """

    name = "learned"

    def _short_width(self, width: int) -> int:
        size = int((2 * width) ** 0.5)
        return (size + min(self.rank, size)) * min(self.rank, size)

    def memory(self, count: int, width: int) -> int:
        # The rows are streamed. The sample is held as short vectors, with their copies.
        return 4 * min(count, GROUPS * max(self.batch_size, DRAWN)) * self._short_width(width)

    def work(self, count: int, width: int) -> Work:
        return Work((count + 80 * min(count, GROUPS * DRAWN)) * width, 16 * width)

    def learn(self, rows: Rows, classes: np.ndarray, subjects: np.ndarray) -> State:
        return self.learn_with_held_out(rows, classes, subjects)[0]

    @torch.inference_mode(False)
    @torch.no_grad()
    def learn_with_held_out(
        self, rows: Rows, classes: np.ndarray, subjects: np.ndarray
    ) -> tuple[State, Tensor]:
        # First each group's class sums are held, then its prototypes in each inner fold, both with their copies.
        cells = GROUPS * (int(classes.max()) + 1)
        need = cells * max(5 * rows.width, 4 * GROUPS * (self._short_width(rows.width) + cells))
        if need * rows.dtype.itemsize > room(rows.device):
            raise ResourceError(
                f"the learned model needs more than the memory budget for {classes.max() + 1} labels: "
                "raise it, or use model=prototype"
            )
        sample = Sample(rows, classes, subjects, self.rank, max(self.batch_size, DRAWN), self.seed or 0)
        chosen, scores = self._validate(sample)
        held_out = np.full((len(rows), classes.max() + 1), np.nan)
        held_out[sample.index[sample.drawn]] = scores.numpy(force=True)[sample.drawn]
        weighting = sample.weighting(self._train(sample, chosen.whitened, chosen.rounds))
        state = {
            "weighting": weighting,
            "prototypes": pack(sandwich(weighting, unpack(sample.means))),
            "rounds": torch.full((), chosen.rounds, device=rows.device),
        }
        return state, torch.from_numpy(held_out)

    def _validate(self, sample: Sample) -> tuple[_Candidate, Tensor]:
        """Return the way to train that serves held-out subjects best, and their scores under it."""
        folds = Training(sample, validating=True)
        weight = folds.whitened()
        plain, whitened = _judged(folds, [(False, 0, folds.plain), (True, 0, torch_matmul(weight, weight))])
        if len(sample.index) < 3:
            return plain, folds.held_out_scores(plain.metric)
        best = start = _if_better(whitened, plain, sample.subjects)
        metrics = folds.train(weight if start.whitened else folds.plain, self.learning_rate, self.batch_size)
        ways = ((start.whitened, rounds, next(metrics)) for rounds in range(1, self.rounds + 1))
        while run := list(islice(ways, _PATIENCE)):
            before, best = best, min(best, *_judged(folds, run), key=lambda way: way.losses.sum())
            if best is before:
                break
        best = _if_better(best, start, sample.subjects)
        return best, folds.held_out_scores(best.metric)

    def _train(self, sample: Sample, whitened: bool, rounds: int) -> Tensor:
        """Return the weight ``W``, trained on all groups."""
        training = Training(sample, validating=False)
        start = training.whitened() if whitened else training.plain
        if not rounds:
            return start[0]
        metrics = training.train(start, self.learning_rate, self.batch_size)
        return sqrtm(next(islice(metrics, rounds - 1, None))[0], check=False)

    def cross_scores_with_held_out(
        self, rows: Rows, classes: np.ndarray, subjects: np.ndarray, folds: Sequence[Fold]
    ) -> Iterator[tuple[Tensor, Tensor]]:
        for _, train, test in folds:
            training = rows[train], number(classes[train]), number(subjects[train])
            state, held_out = self._with_held_out("learn")(self, *training)
            yield self.score_rows(state, rows[test]), held_out

    def score_rows(self, state: State, rows: Rows) -> Tensor:
        weighed = (pack(sandwich(state["weighting"], unpack(block))) for _, block in rows.blocks(16))
        return -torch.cat([euclidean_distances(block, state["prototypes"]) for block in weighed])

    @property
    def rounds_(self) -> int:
        """How many rounds a fitted model trained for, after its start."""
        return int(self.state_["rounds"])

    @property
    def metric_(self) -> "LearnedMetric":
        """A copy of a fitted model's metric, to measure other matrices with or to train further."""
        from spdtorch.nn import LearnedMetric  # geoopt is slow to import

        values, axes = torch.linalg.eigh(self.state_["weighting"])
        weighed = (values - 1).abs().argsort(descending=True)[: self.rank]
        metric = LearnedMetric(len(values), len(weighed), values.device, values.dtype)
        metric.load_state_dict({"projection": axes[:, weighed], "weight": values[weighed].diag()})
        return metric
