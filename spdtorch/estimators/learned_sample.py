"""What the learned metric trains on: the class sums of all clips, and a sample of clips as short vectors."""

import numpy as np
import torch
from torch import Tensor

from spdtorch.estimators.fold import inner_groups
from spdtorch.estimators.rows import Rows
from spdtorch.estimators.task import Task
from spdtorch.linalg import gram, pack, unpack
from spdtorch.linalg.products import sandwich, torch_matmul

# Subjects are merged into this many groups at most, and each is an inner fold.
GROUPS = 5
# The most clips drawn from a group, unless a mini-batch is larger.
DRAWN = 128


class Sample:
    """Up to ``most`` random clips from each group of whole subjects, in tables ``(groups, clips, ...)``.

    The ``projection`` ``U`` holds the directions in which the logs vary most. It splits a centred log ``L`` in
    three: the block ``U^T L U`` inside those directions, the block ``(I - U U^T) L U`` across their border, and
    the block outside, which no weight changes. Of the last, only the part in the span of the class sums bears on
    which prototype is nearest. So ``vectors`` of these three parts give exact distances at a fraction of the cost.
    """

    def __init__(
        self, rows: Rows, classes: np.ndarray, subjects: np.ndarray, rank: int, most: int, seed: int
    ) -> None:
        subjects = inner_groups(classes, subjects, rows.takes)
        groups, order = subjects % GROUPS, np.random.default_rng(seed).permutation(len(rows))
        shape = groups.max() + 1, classes.max() + 1
        members = [order[groups[order] == group][:most] for group in range(shape[0])]
        longest = max(map(len, members))
        # Smaller groups are padded with clips of no weight.
        self.index = np.array([np.resize(own, longest) for own in members])
        self.drawn = np.arange(longest) < np.array([len(own) for own in members])[:, None]
        self.subjects, drawn = subjects[self.index], self.index[self.drawn]
        weights = np.zeros(self.index.shape)
        weights[self.drawn] = Task(classes[drawn], subjects[drawn], torch.device("cpu")).weights.numpy()
        cells = groups * shape[1] + classes
        sums = rows.sums(cells, shape[0] * shape[1])
        counts = np.bincount(cells, minlength=len(sums)).reshape(shape)
        # One upload, because each makes the host wait for a GPU.
        tables = sums.new_tensor(np.hstack([counts, classes[self.index], weights]))
        self.counts, labels, self.weights = tables.split([shape[1], longest, longest], 1)
        self.targets = (labels[..., None] == torch.arange(shape[1], device=rows.device)) * self.weights[
            ..., None
        ]
        self.means = sums.view(*shape, -1).sum(0) / self.counts.sum(0)[:, None]

        # Centring avoids cancellation in the distances.
        centre = sums.sum(0) / len(rows)
        sums.addr_(self.counts.flatten(), centre, alpha=-1)
        # A variance within the rounding of the logs, which a division must not magnify.
        self.negligible = torch.finfo(rows.dtype).eps * (centre.square().mean() + torch.finfo(rows.dtype).eps)
        logs = (unpack(block - centre).flatten(0, 1) for _, block in rows[order[:DRAWN]].blocks())
        scatter = torch.stack([gram(stacked.mT) for stacked in logs]).sum(0)
        variances, axes = torch.linalg.eigh(scatter)
        self.projection = axes[:, -rank:].contiguous()
        self.size, self.rank = self.projection.shape
        # The variance of the first direction left out, as a share of that of the last one kept.
        variances = variances[-rank - 1 :].clamp_min(self.negligible)
        self.left_out = variances[0] / variances[-self.rank]
        complement, parts = self.weighting(scatter.new_zeros(self.rank, self.rank)), sums.chunk(shape[0])
        span = torch.linalg.qr(torch.cat([pack(sandwich(complement, unpack(part))) for part in parts]).mT)
        self.sums = torch.stack(list(map(self._shorten, parts, span.R.mT.chunk(shape[0]))))

        vectors, norms = sums.new_empty(self.index.size, self.sums.shape[-1]), sums.new_empty(self.index.size)
        for part, block in rows[self.index.ravel()].blocks():
            centred = block - centre
            vectors[part] = self._shorten(centred, torch_matmul(centred, span.Q))
            norms[part] = torch.linalg.vector_norm(centred, dim=1).square()
        self.vectors, self.norms = vectors.view(*self.index.shape, -1), norms.view(self.index.shape)

    def _shorten(self, centred: Tensor, outside: Tensor) -> Tensor:
        projected = torch_matmul(unpack(centred), self.projection)
        inside = torch_matmul(projected.mT, self.projection)
        across = projected - torch_matmul(self.projection, inside)
        return torch.cat([inside.flatten(1), across.flatten(1), outside], 1)

    def blocks(self, vectors: Tensor) -> Tensor:
        """Return the blocks inside and across, one above the other: ``(..., rank + size, rank)``."""
        return vectors[..., : (self.rank + self.size) * self.rank].unflatten(-1, (-1, self.rank))

    def weigh(self, vectors: Tensor, squared_weight: Tensor) -> Tensor:
        """Return the vectors whose dot products with others are the metric's inner products with ``vectors``.

        ``vectors`` is ``(..., count, length)``, and ``squared_weight``, which is ``W^2``, ``(..., rank, rank)``.
        """
        blocks = self.blocks(vectors)
        weighed = torch_matmul(blocks.flatten(-3, -2), squared_weight).view(blocks.shape)
        inside, across = weighed.split([self.rank, self.size], -2)
        inside = torch_matmul(inside.mT.flatten(-3, -2), squared_weight).view(inside.shape)
        outside = vectors[..., (self.rank + self.size) * self.rank :]
        # A log holds the block across twice, once on each side of its diagonal.
        return torch.cat([inside.flatten(-2), 2 * across.flatten(-2), outside], -1)

    def weighting(self, weight: Tensor) -> Tensor:
        """Return ``M = I + U (W - I) U^T``."""
        eye = torch.eye(self.size, dtype=weight.dtype, device=weight.device)
        return eye + sandwich(self.projection, weight - eye[: self.rank, : self.rank])
