"""Training a `LearnedMetric` for the nearest prototype, and judging it on subjects that were held out."""

from copy import deepcopy
from typing import NamedTuple

import numpy as np
import torch
from scipy.special import stdtrit
from torch import Tensor

from spdtorch.estimators.fold import inner_groups
from spdtorch.estimators.options import LearnedOptions
from spdtorch.estimators.rows import Rows
from spdtorch.estimators.targets import Targets, number
from spdtorch.geometry import distance
from spdtorch.linalg import eigh, gram, unpack
from spdtorch.linalg.internal import identity, torch_matmul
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
        self.projection = self.plain.projection.requires_grad_(False).detach()
        self.projected, self.projected_sums = self._project(self.logs), self._project(self.sums)

    def _project(self, logs: Tensor) -> Tensor:
        """Return ``log U``, flattened, which is all of a log that the weight acts on."""
        return torch.stack([torch_matmul(unpack(own), self.projection).flatten(1) for own in logs])

    def gains(self, projected: Tensor, weight: Tensor) -> Tensor:
        """From each ``b U``, return the vector whose product with any ``a U`` is ``<M a M, M b M> - <a, b>``.

        With ``D = W^2 - I`` it is ``(2 b U + U D U^T b U) D``, so no product is of two whole matrices.
        ``projected`` is ``(..., fits, logs, size * rank)``, and ``weight`` has a ``W`` for each fit.
        """
        change, u = (gram(weight) - identity(weight))[:, None], self.projection
        changed = torch_matmul(projected.unflatten(-1, u.shape), change)
        inside = torch_matmul(change, torch_matmul(u.mT, changed))
        return (2 * changed + torch_matmul(u, inside)).flatten(-2)

    def whitening(self, groups: np.ndarray) -> Tensor:
        """Return ``W = S^(-1/4)`` for the within-class scatter ``S`` of these groups, with shrinkage.

        It shrinks the directions in which clips of one class differ most, which is where people differ.
        """
        own = upload(groups, self.logs.device)
        members, projected = self.targets[own].sign().flatten(0, 1), self.projected[own].flatten(0, 1)
        means = torch_matmul((members / members.sum(0).clamp_min(1)).mT, projected)
        residuals = projected * members.sum(1, keepdim=True) - torch_matmul(members, means)
        values, axes = eigh(gram(residuals.view(-1, self.plain.rank).mT))
        shrinkage = _SHRINKAGE * values.mean() + self.negligible
        # The directions outside the projection keep a weight of 1, so they set the unit.
        unit = values[0] * self.left_out + shrinkage
        return gram(axes * ((values + shrinkage) / unit) ** (-1 / 8))


def _cross_entropy(logits: Tensor, known: Tensor, targets: Tensor) -> Tensor:
    """Return each clip's weighted loss over the ``known`` classes."""
    return -(logits.where(known, -1e30).log_softmax(-1) * targets).where(known, 0).sum(-1)


class Training:
    """Several fits side by side, of which each trains on the groups that its row of ``trains`` marks.

    A fit classifies a group by the prototypes of its other groups: prototypes that included a clip's own subject
    would leak its label, and fit even random labels. Tables are ``(groups, fits, clips, classes)``.
    """

    def __init__(self, sample: Sample, trains: np.ndarray, options: LearnedOptions) -> None:
        self.sample, self.trains, self.options = sample, trains, options
        sources = upload(trains & ~np.eye(trains.shape[1], dtype=bool)[:, None], sample.logs.device).float()
        counts = torch_matmul(sources, sample.counts[..., 0])[..., None]
        self.known = counts.mT > 0
        prototypes, self.projected = (
            torch_matmul(sources, sums.flatten(1)).unflatten(2, sums.shape[1:]) / counts.clamp_min(1)
            for sums in (sample.sums, sample.projected_sums)
        )
        self.plain_products, self.plain_among = self._products(sample.logs, prototypes), gram(prototypes)

    @staticmethod
    def _products(clips: Tensor, prototypes: Tensor) -> Tensor:
        return gram(prototypes.flatten(1, 2), clips).unflatten(1, prototypes.shape[1:3]).mT

    def start(self, whitened: bool) -> None:
        """Give the metric one weight for each fit: the identity, or the whitening of that fit's groups."""
        self.metric, self.whitened, self.rounds = deepcopy(self.sample.plain), whitened, 0
        plain = torch.eye(self.metric.rank, dtype=torch.float32, device=self.known.device)
        starts = [self.sample.whitening(np.flatnonzero(own)) if whitened else plain for own in self.trains]
        self.first_weight, self.metric.weight = torch.stack(starts), torch.nn.Parameter(torch.stack(starts))
        self.optimiser = RiemannianAdam(self.metric.parameters(), self.options.learning_rate, _BETAS)
        self._measure()

    @torch.enable_grad()
    def _measure(self) -> None:
        """Find minus the squared distances to the prototypes, less the clip's own norm, and the logits.

        Their unit is the prototypes' own variance, so that shrinking noise pays as stretching signal does.
        """
        self.weight = self.metric.on_manifold("weight")
        gains = self.sample.gains(self.projected, self.weight)
        among = self.plain_among + gram(gains, self.projected)
        norms = among.diagonal(0, -2, -1)[..., None, :]
        self.closeness = 2 * (self.plain_products + self._products(self.sample.projected, gains)) - norms
        shares = self.known.float() / self.known.sum(-1, keepdim=True).clamp_min(1)
        variance = gram(norms - torch_matmul(shares, among), shares)
        self.logits = self.closeness / (variance.clamp_min(0) + self.sample.negligible)

    @torch.enable_grad()
    def step(self) -> None:
        """Take one step on the class-balanced cross-entropy of the next mini-batch of each group."""
        sample, sizes = self.sample, self.sample.sizes[:, None]
        length = min(self.options.batch_size, sizes.max())
        in_batch = (np.arange(sizes.max()) - self.rounds * length) % sizes < length
        shares = (in_batch * np.maximum(sizes / length, 1))[:, None] * self.trains.T[..., None]
        targets = sample.targets[:, None] * self.known * upload(shares[..., None], self.known.device).float()
        targets = targets / targets.sum((0, 2, 3), keepdim=True).clamp_min(torch.finfo(targets.dtype).tiny)
        losses = _cross_entropy(_INVERSE_TEMPERATURE * self.logits, self.known, targets)
        penalties = distance(self.weight, self.first_weight, "riemann", squared=True, check=False)
        self.optimiser.zero_grad()
        (losses.sum() + _REGULARISATION * penalties.sum()).backward()
        self.optimiser.step()
        self.rounds += 1
        self._measure()


class Candidate(NamedTuple):
    """A way to train, with the inner folds' weights, and the closeness and losses of the clips that they held out."""

    whitened: bool
    rounds: int
    weight: Tensor
    closeness: Tensor
    losses: np.ndarray


def _held_out(table: Tensor) -> Tensor:
    """Return each group's part of a table of the inner folds, from the fold that never saw it."""
    return table.detach().diagonal().movedim(-1, 0)


def _judged(folds: Training) -> Candidate:
    # At the best temperature, because only the order of the distances matters.
    temperatures = 2 ** torch.arange(8, -8, -0.25, device=folds.known.device)[:, None, None, None]
    logits = _held_out(folds.logits) / temperatures
    losses = _cross_entropy(logits, _held_out(folds.known), folds.sample.targets).numpy(force=True)
    least = losses[losses.sum((1, 2)).argmin()]
    return Candidate(folds.whitened, folds.rounds, folds.weight.detach(), _held_out(folds.closeness), least)


def _if_better(new: Candidate, old: Candidate, subjects: np.ndarray) -> Candidate:
    """Return ``new`` if it passes a paired, one-sided t-test: a gain from a few subjects is likely chance."""
    gains = np.bincount(number(subjects.ravel()), (old.losses - new.losses).ravel())
    error = gains.std(ddof=1) / len(gains) ** 0.5
    # A gain within the rounding of the losses is none, however well the subjects agree on it.
    rounding = np.finfo(old.losses.dtype).eps ** 0.5 * old.losses.sum() / len(gains)
    return new if gains.mean() > rounding + stdtrit(len(gains) - 1, _CONFIDENCE) * error else old


def validate(sample: Sample, options: LearnedOptions) -> tuple[Candidate, Tensor]:
    """Return the way to train that serves held-out groups best, and their scores ``(groups, clips, classes)``."""
    folds = Training(sample, ~np.eye(len(sample.index), dtype=bool), options)
    folds.start(whitened=False)
    best = _judged(folds)
    if len(sample.index) >= 3:
        folds.start(whitened=True)
        best = start = _if_better(_judged(folds), best, sample.subjects)
        if not start.whitened:
            folds.start(whitened=False)
        for rounds in range(1, options.rounds + 1):
            folds.step()
            best = min(best, _judged(folds), key=lambda way: way.losses.sum())
            if rounds % _PATIENCE == 0 and best.rounds <= rounds - _PATIENCE:
                break
        best = _if_better(best, start, sample.subjects)
    gains = sample.gains(sample.projected, best.weight)
    norms = torch.linalg.vector_norm(sample.logs, dim=2).square() + (sample.projected * gains).sum(2)
    distances = (norms[..., None] - best.closeness).clamp_min(0).sqrt()
    return best, -distances.where(_held_out(folds.known), torch.nan)
