"""Training the weight of the learned metric, for all inner folds in one batch."""

from collections.abc import Iterator
from itertools import count

import torch
from torch import Tensor

from spdtorch.estimators.learned_sample import Sample
from spdtorch.linalg.products import symmetrise, torch_matmul

# The share of its mean eigenvalue that is added to the within-class scatter.
_SHRINKAGE = 0.03
# The softmax's inverse temperature. It is low, so that every clip has a gradient, not only the misclassified.
_INVERSE_TEMPERATURE = 4.0
# The weight of the penalty on the distance from the start.
_REGULARISATION = 0.1
# Adam's decay rates, for the gradient and for its squared length. Over so few steps, more momentum overshoots.
_MOMENTUM, _SCALE_MOMENTUM = 0.5, 0.999


def _products(a: Tensor, b: Tensor) -> Tensor:
    return torch_matmul(a, b.mT)


class Training:
    """Fits that classify each group's clips by the prototypes of the fit's other groups.

    Prototypes that included a clip's own subject would leak its label, and fit even random labels. With
    ``validating``, fit ``f`` never sees group ``f``; without, there is one fit, on all groups.

    A metric is held as its squared weight ``W^2``, ``(fits, rank, rank)``. Tables are ``(groups, fits, ...)``.
    """

    def __init__(self, sample: Sample, validating: bool) -> None:
        self.sample, like = sample, sample.sums
        others = 1 - torch.eye(len(like), dtype=like.dtype, device=like.device)
        self.trains = others if validating else torch.ones_like(others[:, :1])
        sources = others[:, None] * self.trains.mT
        counts = torch_matmul(sources, sample.counts)
        self.known = counts > 0
        self.shares = self.known / self.known.to(like).sum(-1, keepdim=True).clamp_min(1)
        sums = torch_matmul(sources, like.flatten(1)).view(*counts.shape, -1)
        self.prototypes = sums.div_(counts.clamp_min(1)[..., None])
        self.plain = torch.eye(sample.rank, dtype=like.dtype, device=like.device).repeat(
            counts.shape[1], 1, 1
        )

    def whitened(self) -> Tensor:
        """Return ``W = S^(-1/4)`` for each fit's within-class scatter ``S``, with shrinkage.

        It shrinks the directions in which clips of one class differ most, which is where people differ.
        """
        sample, members = self.sample, self.sample.targets.sign()
        blocks = (sample.blocks(sample.vectors) * sample.weights.sign()[..., None, None]).flatten(1, 2)
        moments = torch_matmul(self.trains.mT, torch_matmul(blocks.mT, blocks).flatten(1))
        sums = torch_matmul(self.trains.mT, torch_matmul(members.mT, sample.vectors).flatten(1))
        counts = torch_matmul(self.trains.mT, members.sum(1)).clamp_min(1)
        between = sample.blocks(sums.view(*counts.shape, -1) / counts[..., None].sqrt()).flatten(1, 2)
        values, axes = torch.linalg.eigh(moments.view_as(self.plain) - torch_matmul(between.mT, between))
        values = values.clamp_min(0)
        shrinkage = _SHRINKAGE * values.mean(-1, keepdim=True) + sample.negligible
        # The directions outside the projection keep a weight of 1, so they set the unit.
        unit = values[:, :1] * sample.left_out + shrinkage
        return _products(axes * ((values + shrinkage) / unit)[:, None] ** -0.25, axes)

    def _closeness(
        self, vectors: Tensor, prototypes: Tensor, metric: Tensor, shares: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Return minus the squared distances ``(groups, fits, clips, classes)``, and the prototypes' variance.

        The distances lack each clip's own squared norm, which is the same for all classes.
        """
        weighed = self.sample.weigh(prototypes, metric)
        inner = _products(weighed.flatten(1, 2), vectors).unflatten(1, weighed.shape[1:3]).mT
        among, shares = _products(weighed, prototypes), shares[..., None, :]
        norms = among.diagonal(dim1=-2, dim2=-1)[..., None, :]
        variance = _products(norms - torch_matmul(shares, among), shares)
        return 2 * inner - norms, variance.clamp_min(0) + self.sample.negligible

    def train(self, start: Tensor, learning_rate: float, batch_size: int) -> Iterator[Tensor]:
        """Yield the metrics after each round of Riemannian Adam from the weights ``start``.

        With ``W^2 = F F^T``, the steps are taken in the frame of ``F``. There the affine-invariant metric is the
        Euclidean one and the momentum needs no transport, so no step decomposes a matrix. That is why this is not
        geoopt's optimiser: its steps call ``torch.linalg.eigh`` several times, and each call waits for a GPU.
        """
        sample, eye = self.sample, self.plain
        change, momentum, scale = eye, torch.zeros_like(eye), torch.zeros_like(eye[:, :1, :1])
        sizes = sample.weights.count_nonzero(1)[:, None]
        places = torch.arange(min(batch_size, sample.index.shape[1]), device=eye.device)
        groups = torch.arange(len(sizes), device=eye.device)[:, None]
        # Any weight gives a true metric, so single precision is enough to find the direction of a step.
        clips, prototypes = sample.vectors.float(), self.prototypes.float()
        vectors, targets, factor = clips, sample.targets, start
        for done in count(1):
            if len(places) < sample.index.shape[1]:
                batch = groups, (places + (done - 1) * len(places)) % sizes
                vectors = clips[batch]
                targets = sample.targets[batch] * (sizes / len(places))[..., None]
            gradient = self._gradient(vectors, targets, prototypes, _products(factor, factor))
            gradient = symmetrise(torch_matmul(factor.mT, torch_matmul(gradient, factor)))
            # Near the start, this is the gradient of `LearnedMetric.penalty` for the change since then.
            gradient = gradient + _REGULARISATION / 4 * (torch_matmul(change.mT, change) - eye)
            momentum = momentum.lerp(gradient, 1 - _MOMENTUM)
            scale = scale.lerp(gradient.square().sum((1, 2), keepdim=True), 1 - _SCALE_MOMENTUM)
            length = (scale / (1 - _SCALE_MOMENTUM**done)).sqrt() + torch.finfo(eye.dtype).eps
            step = momentum / length * (-learning_rate / (1 - _MOMENTUM**done))
            # The exponential to second order, which is positive definite for any step.
            change = torch_matmul(change, eye + step + torch_matmul(step, step) / 2)
            factor = torch_matmul(start, change)
            yield _products(factor, factor)

    def _gradient(self, vectors: Tensor, targets: Tensor, prototypes: Tensor, metric: Tensor) -> Tensor:
        """Return the gradient of each fit's class-balanced cross-entropy."""
        targets = targets[:, None] * (self.known * self.trains[..., None])[:, :, None]
        targets = targets / targets.sum((0, 2, 3), keepdim=True).clamp_min(torch.finfo(targets.dtype).tiny)
        with torch.enable_grad():
            closeness, variance = self._closeness(
                vectors, prototypes, metric.requires_grad_().float(), self.shares.float()
            )
            # In units of the prototypes' own variance, so that shrinking noise pays as stretching signal does.
            losses = _cross_entropy(closeness * (_INVERSE_TEMPERATURE / variance), self.known, targets)
            return torch.autograd.grad(losses.sum(), metric)[0]

    def _held_out(self, metric: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return ``_closeness`` and the known classes for each group in the fit that never saw it."""
        prototypes, shares, known = (
            table.diagonal().movedim(-1, 0)[:, None] for table in (self.prototypes, self.shares, self.known)
        )
        return *self._closeness(self.sample.vectors, prototypes, metric[:, None], shares), known

    def held_out_losses(self, metric: Tensor) -> Tensor:
        """Return each clip's loss at the best temperature, because only the order of the distances matters."""
        closeness, variance, known = self._held_out(metric)
        powers = torch.arange(-8, 8, 0.25, dtype=metric.dtype, device=metric.device)
        logits = closeness / variance * 2 ** powers[:, None, None]
        losses = _cross_entropy(logits, known, self.sample.targets[:, None] * known[:, :, None])
        return losses.index_select(1, losses.sum((0, 2)).argmin()[None])[:, 0]

    def held_out_scores(self, metric: Tensor) -> Tensor:
        """Return minus the distances ``(groups, clips, classes)``, with NaN for classes that a fit lacks."""
        sample, (closeness, _, known) = self.sample, self._held_out(metric)
        change = sample.weigh(sample.vectors, metric) - sample.weigh(sample.vectors, self.plain)
        norms = sample.norms + torch.linalg.vecdot(change, sample.vectors)
        return -(norms[..., None] - closeness[:, 0]).clamp_min(0).sqrt().where(known, torch.nan)


def _cross_entropy(logits: Tensor, known: Tensor, targets: Tensor) -> Tensor:
    """Return each clip's weighted loss over the known classes. The targets of the others must be 0."""
    return -(logits.where(known[:, :, None], -1e30).log_softmax(-1) * targets).sum(-1)
