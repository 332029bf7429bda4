"""Training a `LearnedMetric` for the nearest prototype, and judging it on subjects that were held out."""

from copy import deepcopy
from typing import NamedTuple

import numpy as np
import torch
from scipy.special import stdtrit
from torch import Tensor

from spdtorch.estimators.fold import inner_groups
from spdtorch.estimators.learned import weigh
from spdtorch.estimators.options import LearnedOptions
from spdtorch.estimators.rows import Rows
from spdtorch.estimators.targets import Targets, number
from spdtorch.geometry import distance, euclidean_distances
from spdtorch.linalg import eigh, gram, unpack
from spdtorch.linalg.internal import torch_matmul
from spdtorch.nn import LearnedMetric, RiemannianAdam
from spdtorch.runtime.devices import upload

# The share of its mean eigenvalue that is added to the within-class scatter.
_SHRINKAGE = 0.03
# The softmax's inverse temperature. It is low, so that every clip has a gradient, not only the misclassified.
_INVERSE_TEMPERATURE = 4.0
# The weight of the penalty on the squared distance from the start.
_REGULARISATION = 0.05
# Adam's decay rates. Over so few steps, more momentum overshoots.
_BETAS = 0.5, 0.999
# Training ends when a run of this many rounds brings no better validation loss.
_PATIENCE = 6
# How sure a gain must be. With the few subjects of most data sets, a stricter test declines real gains.
_CONFIDENCE = 0.85


class Sample:
    """The class sums of each group of whole subjects, and up to ``most`` of its clips: ``(groups, clips, ...)``.

    Any weight gives a true metric, so single precision is enough to find one. The logs are centred first.
    """

    def __init__(self, rows: Rows, targets: Targets, rank: int, groups: int, most: int, seed: int) -> None:
        classes, subjects = targets.classes, inner_groups(targets.classes, targets.subjects, rows.takes)
        group_of, order = subjects % groups, np.random.default_rng(seed).permutation(len(rows))
        shape = group_of.max() + 1, len(targets.names)
        members = [order[group_of[order] == group][:most] for group in range(shape[0])]
        self.sizes = np.array([len(own) for own in members])
        # Smaller groups are padded with clips of no weight.
        self.index = np.array([np.resize(own, self.sizes.max()) for own in members])
        self.drawn = np.arange(self.sizes.max()) < self.sizes[:, None]
        self.subjects, drawn = subjects[self.index], self.index[self.drawn]
        weights = np.zeros(self.index.shape)
        weights[self.drawn] = Targets.of(classes[drawn], subjects[drawn]).balanced_weights
        self.targets = upload(targets.values[self.index] * weights[..., None], rows.device).float()

        cells = group_of * shape[1] + classes
        sums = rows.sums(cells, shape[0] * shape[1]).unflatten(0, shape)
        counts = upload(np.bincount(cells, minlength=shape[0] * shape[1]).reshape(*shape, 1), rows.device)
        self.means, centre = sums.sum(0) / counts.sum(0), sums.sum((0, 1)) / len(rows)
        self.sums, self.counts = (sums - counts * centre).float(), counts.float()
        # A variance within the rounding of the logs, which a division must not magnify.
        eps = torch.finfo(rows.dtype).eps
        self.negligible = (eps * (centre.square().mean() + eps)).float()

        def centred(index: np.ndarray) -> Tensor:
            return torch.cat([(block - centre).float() for _, block in rows[index].blocks()])

        self.logs = centred(self.index.ravel()).unflatten(0, self.index.shape)
        logs = unpack(centred(order[:most]))
        self.plain = LearnedMetric(logs.shape[-1], min(rank, logs.shape[-1]), logs.device, logs.dtype)
        variances = self.plain.align(logs)[-rank - 1 :].clamp_min(self.negligible)
        # The variance of the first direction left out, as a share of that of the last one kept.
        self.left_out = variances[0] / variances[-self.plain.rank]
        projection = self.plain.projection.requires_grad_(False).detach()
        self.projected = torch.stack([torch_matmul(unpack(own), projection) for own in self.logs])

    def whitening(self, groups: Tensor) -> Tensor:
        """Return ``W = S^(-1/4)`` for the within-class scatter ``S`` of these groups, with shrinkage.

        It shrinks the directions in which clips of one class differ most, which is where people differ.
        """
        members, projected = self.targets[groups].sign().flatten(0, 1), self.projected[groups].flatten(0, 1)
        means = torch_matmul((members / members.sum(0).clamp_min(1)).mT, projected.flatten(1))
        residuals = projected.flatten(1) * members.sum(1, keepdim=True) - torch_matmul(members, means)
        values, axes = eigh(gram(residuals.view(-1, self.plain.rank).mT))
        shrinkage = _SHRINKAGE * values.mean() + self.negligible
        # The directions outside the projection keep a weight of 1, so they set the unit.
        unit = values[0] * self.left_out + shrinkage
        return gram(axes * ((values + shrinkage) / unit) ** (-1 / 8))

    def prototypes(self, groups: np.ndarray) -> tuple[Tensor, Tensor]:
        """Return for each of these groups the class means of the others, and which classes those have."""
        others = 1 - torch.eye(len(groups), device=self.sums.device)
        sums, counts = (
            torch_matmul(others, table[upload(groups, others.device)].flatten(1)).unflatten(
                1, table.shape[1:]
            )
            for table in (self.sums, self.counts)
        )
        return sums / counts.clamp_min(1), counts[..., 0] > 0

    def logits(self, weighting: Tensor, logs: Tensor, prototypes: Tensor, known: Tensor) -> Tensor:
        """Return minus the squared distances ``(groups, clips, classes)``, less what all classes share.

        Their unit is the prototypes' own variance, so that shrinking noise pays as stretching signal does.
        """
        # <M a M, M b M> = <a, M^2 b M^2>, so only the few prototypes have to be weighed.
        weighed = weigh(prototypes, gram(weighting))
        among, shares = gram(weighed, prototypes), (known / known.sum(1, keepdim=True).clamp_min(1))[:, None]
        norms = among.diagonal(0, -2, -1)[:, None]
        variance = gram(norms - torch_matmul(shares.to(among), among), shares.to(among))
        return (2 * gram(logs, weighed) - norms) / (variance.clamp_min(0) + self.negligible)


def _cross_entropy(logits: Tensor, known: Tensor, targets: Tensor) -> Tensor:
    """Return each clip's weighted loss over the ``known`` classes."""
    known = known[:, None]
    return -(logits.where(known, -1e30).log_softmax(-1) * targets).where(known, 0).sum(-1)


class Training:
    """A metric in training on some groups, each of which it classifies by the prototypes of the others.

    Prototypes that included a clip's own subject would leak its label, and fit even random labels.
    """

    def __init__(self, sample: Sample, groups: np.ndarray, whitened: bool, options: LearnedOptions) -> None:
        self.sample, self.groups, self.options = sample, groups, options
        self.metric, self.rounds = deepcopy(sample.plain), 0
        if whitened:
            self.metric.weight.copy_(sample.whitening(upload(groups, sample.logs.device)))
        self.weight = self.metric.weight
        self.start = self.weight.detach().clone()
        self.optimiser = RiemannianAdam([self.weight], options.learning_rate, _BETAS)

    @torch.enable_grad()
    def step(self) -> None:
        """Take one step on the class-balanced cross-entropy of the next mini-batch of each group."""
        sample, device = self.sample, self.start.device
        prototypes, known = sample.prototypes(self.groups)
        sizes = sample.sizes[self.groups, None]
        length = min(self.options.batch_size, sample.sizes.max())
        places = (np.arange(length) + self.rounds * length) % np.maximum(sizes, length)
        batch = upload(self.groups[:, None], device), upload(places, device)
        targets = sample.targets[batch] * upload(np.maximum(sizes / length, 1)[..., None], device).float()
        logits = _INVERSE_TEMPERATURE * sample.logits(
            self.metric.matrix(), sample.logs[batch], prototypes, known
        )
        total = (targets * known[:, None]).sum().clamp_min(torch.finfo(targets.dtype).tiny)
        penalty = distance(self.weight, self.start, "riemann", squared=True, check=False)
        self.optimiser.zero_grad()
        (_cross_entropy(logits, known, targets).sum() / total + _REGULARISATION * penalty).backward()
        self.optimiser.step()
        self.rounds += 1


class Candidate(NamedTuple):
    """A way to train, with the inner folds' ``M`` and the losses of the clips that they held out."""

    whitened: bool
    rounds: int
    weightings: list[Tensor]
    losses: np.ndarray


def _if_better(new: Candidate, old: Candidate, subjects: np.ndarray) -> Candidate:
    """Return ``new`` if it passes a paired, one-sided t-test: a gain from a few subjects is likely chance."""
    gains = np.bincount(number(subjects.ravel()), (old.losses - new.losses).ravel())
    error = gains.std(ddof=1) / len(gains) ** 0.5
    # A gain within the rounding of the losses is none, however well the subjects agree on it.
    rounding = np.finfo(old.losses.dtype).eps ** 0.5 * old.losses.sum() / len(gains)
    return new if gains.mean() > rounding + stdtrit(len(gains) - 1, _CONFIDENCE) * error else old


def validate(sample: Sample, options: LearnedOptions) -> tuple[Candidate, Tensor]:
    """Return the way to train that serves held-out groups best, and their scores ``(groups, clips, classes)``."""
    groups = np.arange(len(sample.index))
    prototypes, known = sample.prototypes(groups)
    temperatures = 2 ** torch.arange(8, -8, -0.25, device=known.device)[:, None, None, None]

    def judged(folds: list[Training], whitened: bool) -> Candidate:
        weightings = [fold.metric.matrix() for fold in folds]
        held_out = zip(weightings, sample.logs.split(1), prototypes.split(1), known.split(1), strict=True)
        logits = torch.cat([sample.logits(*fold) for fold in held_out])
        # At the best temperature, because only the order of the distances matters.
        losses = _cross_entropy(logits / temperatures, known, sample.targets).numpy(force=True)
        return Candidate(whitened, folds[0].rounds, weightings, losses[losses.sum((1, 2)).argmin()])

    folds = {
        way: [Training(sample, np.delete(groups, f), way, options) for f in groups] for way in (False, True)
    }
    best = judged(folds[False], False)
    if len(groups) >= 3:
        best = start = _if_better(judged(folds[True], True), best, sample.subjects)
        for rounds in range(1, options.rounds + 1):
            for fold in folds[start.whitened]:
                fold.step()
            best = min(best, judged(folds[start.whitened], start.whitened), key=lambda way: way.losses.sum())
            if rounds % _PATIENCE == 0 and best.rounds <= rounds - _PATIENCE:
                break
        best = _if_better(best, start, sample.subjects)
    distances = [
        euclidean_distances(weigh(logs, weighting), weigh(means, weighting))
        for weighting, logs, means in zip(best.weightings, sample.logs, prototypes, strict=True)
    ]
    return best, -torch.stack(distances).where(known[:, None], torch.nan)
