"""How far to trust re-centring, for a person whose takes may not show all the labels.

Re-centring takes out whatever a person's takes have in common: if they are all sad, the sadness. So a plain model
is trained too. Gaussian models of left-out training subjects' scores then weigh two accounts of a new person: that
their labels are mixed as in training, or that they are only a few.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from scipy.special import comb, expit, logsumexp, softmax

from spdtorch.estimators.calibration import fit_temperature
from spdtorch.estimators.fold import evenly
from spdtorch.estimators.targets import Ratings, Targets
from spdtorch.recognition.familiarity import Verdicts
from spdtorch.runtime.errors import DataError

# Whoever asks for re-centring has probably given every label.
_PRIOR_ODDS = 2
# Re-centring is granted this gain in accuracy, unless training subjects show that it does harm.
_LEAST_GAIN = 0.01
# With fewer takes than this share of the labels, a mean cannot stand for them all.
_LEAST_SHARE = 0.75
# One person's takes err alike, so they count as at most this many; and at most this many are read.
_INDEPENDENT, _READ = 12, 200
# The accounts of one or two labels are made of this many, which the plain model finds likeliest.
_LIKELY = 6


@dataclass(frozen=True)
class Balance:
    """What left-out training subjects show of the scores with re-centring and without it.

    Attributes:
        mix: Each label's share of the training clips.
        responses: ``(labels, labels)``: how a take's label moves its re-centred scores from the person's mean.
        plain_means: ``(labels, labels)``: each label's mean plain scores.
        variances: Of the re-centred scores about that response; and of the plain ones within and between people.
        odds: For re-centring, before any take is seen. They hold what it gains, and what it would lose.
        temperatures: Of the re-centred and the plain scores.
    """

    mix: np.ndarray
    responses: np.ndarray
    plain_means: np.ndarray
    variances: np.ndarray
    odds: float
    temperatures: np.ndarray

    @classmethod
    def fit(cls, centred: np.ndarray, plain: np.ndarray, targets: Targets) -> Self | None:
        """Fit to the two models' held-out scores. None for ratings, or if no clips could be left out."""
        scored = np.isfinite(centred + plain).all(1)
        if isinstance(targets, Ratings) or scored.sum() < 2:
            return None
        temperatures = np.array([fit_temperature(torch.from_numpy(x), targets) for x in (centred, plain)])
        classes, subjects = targets.classes[scored], targets[scored].subjects
        centred, plain = (x[scored] - x[scored].mean(1, keepdims=True) for x in (centred, plain))
        count, takes = len(targets.names), np.bincount(subjects)

        def person_means(values: np.ndarray) -> np.ndarray:
            return np.column_stack([np.bincount(subjects, column) / takes for column in values.T])

        def variance(within_people: np.ndarray) -> float:
            return (within_people**2).sum() / max(len(classes) - len(takes), 1) / (count - 1) + 1e-12

        members = np.eye(count)[classes]
        labels, scores = (x - person_means(x)[subjects] for x in (members, centred))
        responses = np.linalg.lstsq(labels, scores, rcond=1e-6)[0]
        plain_means = members.T @ plain / members.sum(0).clip(1)[:, None]
        errors = plain - plain_means[classes]
        offsets = person_means(errors)
        within = variance(errors - offsets[subjects])
        between = max((offsets**2).mean() * count / (count - 1) - within * np.mean(1 / takes), within / 10)
        variances = np.array([variance(scores - labels @ responses), within, between])

        right = np.column_stack([x.argmax(1) == classes for x in (centred, plain)]).astype(float)
        gains = person_means(right) @ [1, -1]
        gain, doubt = gains.mean(), gains.std() / max(len(gains) - 1, 1) ** 0.5
        # On takes of one label, re-centring falls to chance.
        loss = max(right[:, 1].mean() - 1 / count, _LEAST_GAIN)
        does_harm = gain + 2 * doubt < -_LEAST_GAIN or not np.isfinite(temperatures[0])
        odds = 0 if does_harm else _PRIOR_ODDS * max(gain - doubt, _LEAST_GAIN) / loss
        # Scores that are all alike have no temperature. Any will then do.
        temperatures = np.where(np.isfinite(temperatures), temperatures, 1)
        return cls(members.mean(0), responses, plain_means, variances, float(odds), temperatures)

    def share(self, centred: np.ndarray, plain: Verdicts, takes: int) -> float:
        """Return the weight of re-centring for a person, from both models' scores for so many reference takes."""
        if takes < _LEAST_SHARE * len(self.mix):
            return 0.0
        # Of takes that are mostly out of the plain model's reach, as from another lab, its scores say nothing.
        if np.median(plain.beyond) > 0:
            return 1.0
        if not self.odds:
            return 0.0
        others, priors = self._few_labels(softmax(plain.scores / self.temperatures[1], 1).mean(0))
        mixes, (spread, within, between) = np.vstack([self.mix, others]), self.variances
        centred, scores = (x - x.mean(1, keepdims=True) for x in (centred, plain.scores))
        centred = (centred - centred.mean(0))[evenly(len(centred), _READ)]
        # (mixes, labels, scores): where a take of each label is expected, beside the mean of each mix.
        expected = self.responses - (mixes @ self.responses)[:, None]
        fits = (centred @ expected.mT - (expected**2).sum(2)[:, None] / 2) / spread
        evidence = logsumexp(fits, 2, mixes[:, None]).mean(1) * min(takes, _INDEPENDENT)
        misses = scores.mean(0) - mixes @ self.plain_means
        evidence -= (misses**2).sum(1) / (2 * (between + within / takes))
        return float(expit(np.log(self.odds) + evidence[0] - logsumexp(evidence[1:], b=priors)))

    def _few_labels(self, probabilities: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return even mixes of up to half of the labels, and their prior. Each label more halves it."""
        count, ranked = len(self.mix), np.argsort(-probabilities)
        sets = [[label] for label in ranked[:_LIKELY]]
        if count > 2:
            sets += [[a, b] for i, a in enumerate(ranked[:_LIKELY]) for b in ranked[:i]]
        sets += [list(ranked[:size]) for size in range(3, min(count // 2, _INDEPENDENT) + 1)]
        sizes = np.array(list(map(len, sets)))
        mixes = np.array([np.bincount(labels, minlength=count) for labels in sets]) / sizes[:, None]
        return mixes, 0.5 ** np.maximum(sizes - 1, 1) / comb(count, sizes)

    def blend(self, centred: Verdicts, plain: Verdicts, shares: np.ndarray) -> Verdicts:
        """Blend the scores at the re-centred model's temperature, given the ``shares`` of that model in each row."""
        ratio = self.temperatures[0] / self.temperatures[1]
        # Only the differences between a row's scores are scaled, so that they keep their level.
        level = plain.scores.mean(1, keepdims=True)
        scaled = level + ratio * (plain.scores - level)
        scores = shares[:, None] * centred.scores + (1 - shares[:, None]) * scaled
        return plain._replace(scores=scores, unknown=np.where(shares < 0.5, plain.unknown, centred.unknown))

    def check(self, labels: int) -> None:
        shapes = [np.shape(value) for value in vars(self).values()]
        positive = np.r_[self.variances, self.temperatures] > 0
        square = labels, labels
        if shapes != [(labels,), square, square, (3,), (), (2,)] or not positive.all() or self.odds < 0:
            raise DataError("its balance of re-centred and plain scores does not suit its labels")
