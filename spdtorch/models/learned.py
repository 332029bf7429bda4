"""Nearest prototype under a log-Euclidean metric that is learned, with early stopping on held-out subjects."""

from collections.abc import Iterator

import numpy as np
import torch
from scipy.special import stdtrit
from torch import Tensor

from spdtorch.geometry import euclidean_distances
from spdtorch.linalg import gram, pack, unpack
from spdtorch.linalg.products import congruence
from spdtorch.models.base import Model, State
from spdtorch.models.options import LearnedOptions
from spdtorch.models.task import Task
from spdtorch.motion.storage.rows import Rows
from spdtorch.runtime.devices import room
from spdtorch.runtime.errors import ResourceError

# Subjects are merged into this many groups at most, and the groups into this many inner folds.
_GROUPS, _FOLDS = 10, 5
# The most clips of a held-out group that are used for validation.
_VALIDATION_CLIPS = 256
# The clips from which the projection is initialised.
_INITIAL_CLIPS = 64
# The softmax's inverse temperature. It is low, so that every clip has a gradient, not only the misclassified.
_INVERSE_TEMPERATURE = 4.0
# The weight of the penalty on the distance from the plain log-Euclidean metric.
_REGULARISATION = 0.1
# Early stopping: the rounds to wait for a better validation loss, and the level at which a gain must be significant.
_PATIENCE, _CONFIDENCE = 5, 0.9
# Any weight gives a true metric, so it may be found in single precision. It is applied in the rows' own.
_DTYPE = torch.float32


class _Clips:
    """The training clips in groups of whole subjects, with each group's class sums."""

    def __init__(self, rows: Rows, classes: np.ndarray, subjects: np.ndarray, seed: int) -> None:
        task = Task(classes, subjects, rows.device, rows.takes)
        self.rows, self.weights = rows, (task.weights * len(rows)).to(_DTYPE)
        self.classes = torch.as_tensor(classes, device=rows.device)
        groups = np.empty_like(classes)
        for i, own in enumerate(task.inner):
            groups[own.numpy(force=True)] = i % _GROUPS
        group_count, class_count = shape = groups.max() + 1, classes.max() + 1
        cells = groups * class_count + classes
        self.counts = np.bincount(cells, minlength=group_count * class_count).reshape(shape)
        sums, counts = rows.sums(cells, self.counts.size), torch.as_tensor(self.counts, device=rows.device)
        # Centred before the cast to single precision, to avoid cancellation in the distances.
        self.centre = sums.sum(0) / len(rows)
        self.sums = sums.addr_(counts.flatten().to(sums), self.centre, alpha=-1).to(_DTYPE).view(*shape, -1)
        # The logits are scaled by the prototypes' variance, which would magnify mere rounding errors.
        rounding = 8 * torch.finfo(rows.dtype).eps * len(rows) * self.centre.norm()
        self.means_coincide = bool(self.sums.norm() <= rounding)
        order = np.random.default_rng(seed).permutation(len(rows))
        self.members = [order[groups[order] == group] for group in range(group_count)]

    def vectors(self, index: np.ndarray) -> Tensor:
        return (self.rows[index].tensor() - self.centre).to(_DTYPE)

    def prototypes(self, groups: np.ndarray) -> tuple[Tensor, Tensor]:
        """Return the class means over these groups, and which classes they have."""
        counts = self.sums.new_tensor(self.counts[groups].sum(0))
        chosen = self.sums.new_tensor(np.isin(np.arange(len(self.sums)), groups))
        return torch.tensordot(chosen, self.sums, 1) / counts.clamp_min(1)[:, None], counts > 0

    def loss(self, logits: Tensor, known: Tensor, index: np.ndarray) -> Tensor:
        """Sum the class-balanced cross-entropy of ``(..., clips, classes)``, over classes that are known."""
        at = torch.as_tensor(index, device=logits.device)
        classes = self.classes[at]
        log_probabilities = logits.where(known, -1e30).log_softmax(-1)
        of_true_class = log_probabilities[..., torch.arange(len(at), device=at.device), classes]
        return -(of_true_class * (self.weights[at] * known[classes])).sum(-1)


class _Training:
    """Trains a metric by classifying each group's clips with the prototypes of the other groups.

    Prototypes that included a clip's own subject would leak its label, and fit even random labels.
    """

    def __init__(self, model: "Learned", clips: _Clips, groups: np.ndarray) -> None:
        from spdtorch.nn import LearnedMetric, RiemannianAdam  # geoopt is slow to import

        self.clips, self.groups, self.batch_size = clips, groups, model.batch_size
        self.random = np.random.default_rng(model.seed or 0)
        initial = np.concatenate([clips.members[group][: _INITIAL_CLIPS // len(groups)] for group in groups])
        logs = unpack(clips.vectors(initial))
        self.metric = LearnedMetric(logs.shape[-1], min(model.rank, logs.shape[-1]), logs.device, _DTYPE)
        self.metric.align(logs)
        # A step of the projection moves the metric further than a step of the weight.
        projection = {"params": [self.metric.projection], "lr": model.learning_rate / 3}
        self.optimiser = RiemannianAdam(
            [{"params": [self.metric.weight]}, projection], lr=model.learning_rate
        )

    def _logits(self, group: int, index: np.ndarray) -> tuple[Tensor, Tensor]:
        """Return minus the squared distances, up to a constant for each clip, and which classes are known."""
        prototypes, known = self.clips.prototypes(self.groups[self.groups != group])
        # The metric is applied twice to the few prototypes, which spares applying it to the many clips.
        weighed = pack(self.metric.weigh(unpack(prototypes), times=2))
        parts = np.split(index, range(self.batch_size, len(index), self.batch_size))
        inner = torch.cat([gram(self.clips.vectors(part), weighed) for part in parts])
        norms, shares = (weighed * prototypes).sum(1), known / known.sum()
        # In units of the prototypes' own variance, so that shrinking noise pays as stretching signal does.
        variance = shares @ norms - (shares @ weighed) @ (shares @ prototypes)
        return (2 * inner - norms) / variance.where(variance > 0, 1), known

    @torch.no_grad()
    def validation_loss(self, group: int) -> Tensor:
        """Return a held-out group's loss at each of a wide range of softmax temperatures."""
        index = self.clips.members[group][:_VALIDATION_CLIPS]
        logits, known = self._logits(group, index)
        inverse_temperatures = 2 ** torch.arange(-8, 8, 0.25, dtype=_DTYPE, device=logits.device)
        return self.clips.loss(inverse_temperatures[:, None, None] * logits, known, index)

    def train(self) -> None:
        """One round: a mini-batch from each group."""
        for group in self.random.permutation(self.groups):
            index = self.random.permutation(self.clips.members[group])[: self.batch_size]
            logits, known = self._logits(group, index)
            loss = self.clips.loss(_INVERSE_TEMPERATURE * logits, known, index) / len(index)
            self.optimiser.zero_grad()
            (loss + _REGULARISATION * self.metric.penalty()).backward()
            self.optimiser.step()


class Learned(Model, LearnedOptions):
    """Give each clip the label of the nearest class mean under a trained ``spdtorch.nn.LearnedMetric``.

    Inner folds over the training subjects find how many rounds help subjects that were held out. The metric
    is then trained that long on them all. If none clearly helps, or with two subjects, where that cannot be
    told, the model is ``Prototype``. The scores are minus the distances.

    A round is one mini-batch from each subject, or from each of ten groups of them. ``seed`` draws the
    mini-batches, and ``rank`` is capped at the size of the matrices.
    """

    name = "learned"

    def memory(self, count: int, width: int) -> int:
        # The rows are streamed. A mini-batch is held as vectors and as matrices, with their copies.
        return 6 * min(count, max(self.batch_size, _INITIAL_CLIPS)) * width

    def learn(self, rows: Rows, classes: np.ndarray, subjects: np.ndarray) -> State:
        # Each group's class sums, and what autograd keeps of the prototypes.
        if (2 * _GROUPS + 12) * (classes.max() + 1) * rows[:1].nbytes > room(rows.device):
            raise ResourceError(
                f"the learned model needs more than the memory budget for {classes.max() + 1} labels: "
                "raise it, or use model=prototype"
            )
        means = unpack(rows.means(classes))
        weighting = torch.eye(means.shape[-1], dtype=rows.dtype, device=rows.device)
        with torch.inference_mode(False), torch.enable_grad():
            clips = _Clips(rows, classes, subjects, self.seed or 0)
            if rounds := self._best_rounds(clips):
                training = _Training(self, clips, np.arange(len(clips.members)))
                for _ in range(rounds):
                    training.train()
                weighting = training.metric.matrix().detach().to(rows.dtype)
        return {
            "weighting": weighting,
            "prototypes": pack(congruence(weighting, means)),
            "rounds": torch.tensor(rounds, device=rows.device),
        }

    def _best_rounds(self, clips: _Clips) -> int:
        if len(clips.members) < 3 or clips.means_coincide:
            return 0
        history = []
        for losses in self._held_out_losses(clips):
            history.append(losses)
            best = int(np.argmin(np.sum(history, 1)))
            if len(history) > best + _PATIENCE:
                break
        # A paired, one-sided t-test over the groups: a gain that comes from a few subjects is likely chance.
        gains = history[0] - history[best]
        error = gains.std(ddof=1) / len(gains) ** 0.5
        # A gain within the rounding of the losses is none, however well the groups agree on it.
        rounding = 100 * torch.finfo(_DTYPE).eps * history[0].mean()
        return best if gains.mean() > rounding + stdtrit(len(gains) - 1, _CONFIDENCE) * error else 0

    def _held_out_losses(self, clips: _Clips) -> Iterator[np.ndarray]:
        """Train the inner folds in step, and yield each group's loss when held out, from round 0."""
        groups = np.arange(len(clips.members))
        folds = [_Training(self, clips, groups[groups % _FOLDS != fold]) for fold in groups[:_FOLDS]]
        for done in range(self.rounds + 1):
            for fold in folds if done else ():
                fold.train()
            losses = torch.stack(
                [folds[group % _FOLDS].validation_loss(group) for group in groups.tolist()], 1
            )
            # At the best temperature, because only the order of the distances matters in the end.
            yield losses[losses.sum(1).argmin()].numpy(force=True)

    def score_rows(self, state: State, rows: Rows) -> Tensor:
        weighed = (pack(congruence(state["weighting"], unpack(block))) for _, block in rows.blocks(16))
        return -torch.cat([euclidean_distances(block, state["prototypes"]) for block in weighed])

    @property
    def rounds_(self) -> int:
        """How many rounds a fitted model trained for; after 0 its metric is the plain log-Euclidean one."""
        return int(self.state_["rounds"])
