"""The scores of a run's tested clips, as numbers, lines and columns: for labels, and for ratings."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from statistics import multimode
from typing import Any

import numpy as np

from spdtorch.estimators import calibration
from spdtorch.estimators.targets import number
from spdtorch.evaluation.design import Design
from spdtorch.evaluation.measures import measure_of, tally
from spdtorch.evaluation.raters import label_agreement, rating_agreement
from spdtorch.evaluation.ratings import correlation, correlation_interval, mean_absolute_error, rating_sums
from spdtorch.evaluation.scores import accuracy, balanced_accuracy, format_confusion, interval, per_class
from spdtorch.io.tables import format_table
from spdtorch.recognition.folds import Judged
from spdtorch.runtime.wording import listed

Line = tuple[str, str]
# Any two points lie on a line, so a group has an r only with this many clips. For an interval, each of its
# subjects must leave as many.
_FEWEST = 4


class Outcome(ABC):
    """The scores of the ``tested`` clips, which came from the folds at ``fold_of``.

    Attributes:
        true, decided: Their class numbers, or their ratings.
        judged: Returns each fold's calibration and declined clips, for which it may fit the folds again.
        by_subject: The ``tally`` of each tested subject.
        score, interval: The ``measure`` of all clips, and its 95% interval over subjects.
    """

    def __init__(self, design: Design, scores: np.ndarray, judged: Callable[[], list[Judged]]) -> None:
        self.design, self.targets, self.judged = design, design.targets, judged
        self.names: list[str] = self.targets.names.tolist()
        self.tested, self.fold_of, self.scores = design.tested, design.fold_of, scores[design.tested]
        self.clips = [design.prepared.clips[i] for i in self.tested]
        self.true, self.decided = self.targets.truth[self.tested], self.targets.decide(self.scores)
        self.subject_of, self.measure = number(self.targets.subjects[self.tested]), measure_of(self.targets)
        self.by_subject = self.tally(self.subject_of)
        self.score = float(self.measure.of(self.by_subject.sum(0)))
        self.interval = self.measure.interval(self.by_subject)
        self.chance = self.measure.chance(len(self.names))

    def tally(self, groups: np.ndarray, clips: np.ndarray | slice = slice(None)) -> np.ndarray:
        """Return the confusion matrix, or the sums of the ratings, of each group of these tested clips."""
        return tally(self.targets, self.tested[clips], self.decided[clips], groups)

    def breakdown(self, values: Sequence[str]) -> list[dict[str, Any]]:
        """Return the scores of the tested clips that have each of these values, with an interval over subjects."""
        names, groups, sizes = np.unique(values, return_inverse=True, return_counts=True)
        found = []
        for name, own in zip(names.tolist(), np.split(groups.argsort(), sizes.cumsum()[:-1]), strict=True):
            by_subject = self.tally(number(self.subject_of[own]), own)
            without_most = len(own) - np.bincount(self.subject_of[own]).max()
            spread = self.measure.interval(by_subject) if without_most >= _FEWEST else None
            found.append(
                {"name": name, **self.summary(by_subject.sum(0)), f"{self.measure.key}_interval": spread}
            )
        return found

    def by_rows(self, column: str, breakdown: Sequence[dict[str, Any]]) -> list[list[str]]:
        """Return a header, and the ``breakdown`` of a column, as text."""
        first, second = self.measure, self.measure.second
        rows = [[column, "clips", first.title, "95% interval", second.title]]
        for own in breakdown:
            scores = first.show(own[first.key]), first.show_range(own[f"{first.key}_interval"])
            rows.append(
                [own["name"] or "(blank)", f"{own['clips']:,}", *scores, second.show(own[second.key])]
            )
        return rows

    def headlines(self) -> Iterator[Line]:
        """Yield the main score."""
        spread = f" (95% interval over subjects: {self.measure.show_range(self.interval)})"
        yield self.measure.title, self.measure.show(self.score) + (spread if self.interval else "")

    def caveats(self) -> Iterator[str]:
        """Yield what must be said of how the clips were scored."""
        yield from ()

    def table(self) -> str:
        """Return what the terminal shows before the headline."""
        return format_table(self.rows())

    @abstractmethod
    def summary(self, tally: np.ndarray) -> dict[str, Any]:
        """Return the scores of one group of clips."""

    @abstractmethod
    def results(self) -> dict[str, Any]:
        """Return its part of ``results.json``."""

    @abstractmethod
    def columns(self) -> dict[str, Sequence[Any]]:
        """Return its part of ``predictions.csv``."""

    @abstractmethod
    def rows(self) -> list[list[str]]:
        """Return a header, and the scores of each label or rating as text."""

    @abstractmethod
    def details(self) -> Iterator[Line]:
        """Yield what the terminal shows after the headline."""


class Labelled(Outcome):
    @cached_property
    def confusion(self) -> np.ndarray:
        return self.by_subject.sum(0)

    @cached_property
    def probabilities(self) -> np.ndarray:
        probabilities = np.empty_like(self.scores)
        for i, judged in enumerate(self.judged()):
            own = self.fold_of == i
            probabilities[own] = calibration.probabilities(self.scores[own], float(judged.calibration))
        return probabilities

    @cached_property
    def calibration_error(self) -> float:
        return calibration.calibration_error(self.probabilities, self.true)

    @cached_property
    def others(self) -> dict[str, float | None]:
        """Macro-F1, Cohen's kappa and the mean AUC of each label against the rest, over the tested labels."""
        from sklearn import metrics

        present = np.unique(self.true)
        f1 = metrics.f1_score(self.true, self.decided, labels=present, average="macro")
        if len(present) < 2:
            return {"macro_f1": f1, "kappa": None, "auc": None}
        auc = metrics.roc_auc_score(self.true[:, None] == present, self.probabilities[:, present].round(6))
        return {"macro_f1": f1, "kappa": metrics.cohen_kappa_score(self.true, self.decided), "auc": auc}

    @cached_property
    def recall_intervals(self) -> list[tuple[float, float] | None]:
        """Each label's, over the subjects who have it."""
        counts = np.stack([self.by_subject.diagonal(0, 1, 2).T, self.by_subject.sum(2).T], -1)
        return [interval(own[own[:, 1] > 0], lambda sums: sums[..., 0] / sums[..., 1]) for own in counts]

    @cached_property
    def agreement(self) -> dict[str, float] | None:
        if self.targets.soft is None:
            return None
        return label_agreement([clip.votes for clip in self.clips], [self.names[i] for i in self.decided])

    def summary(self, tally: np.ndarray) -> dict[str, Any]:
        return {
            "clips": int(tally.sum()),
            "accuracy": accuracy(tally),
            "balanced_accuracy": balanced_accuracy(tally),
            "clips_by_label": tally.sum(1).tolist(),
            "correct_by_label": tally.diagonal().tolist(),
        }

    def results(self) -> dict[str, Any]:
        measures = per_class(self.confusion)
        return {
            "accuracy": float(accuracy(self.confusion)),
            "accuracy_interval": interval(self.by_subject, accuracy),
            **self.others,
            "labels": self.names,
            "confusion": self.confusion.tolist(),
            "per_class": {
                label: {name: None if np.isnan(each[i]) else each[i] for name, each in measures.items()}
                | {"recall_interval": self.recall_intervals[i], "clips": int(self.confusion[i].sum())}
                for i, label in enumerate(self.names)
            },
            "calibration_error": self.calibration_error,
            "agreement": self.agreement,
        }

    def columns(self) -> dict[str, Sequence[Any]]:
        # Rounded, because the last digits vary with the threads and the memory budget.
        shares = zip(self.names, self.probabilities.round(6).T.tolist(), strict=True)
        return {
            "label": [clip.label for clip in self.clips],
            "predicted": [self.names[i] for i in self.decided],
            "fold": [self.design.folds[i].name for i in self.fold_of],
            **{f"probability_{label}": column for label, column in shares},
        }

    def rows(self) -> list[list[str]]:
        measures = zip(self.names, *per_class(self.confusion).values(), self.recall_intervals, strict=True)
        return [["label", "precision", "recall", "F1", "95% interval of the recall"]] + [
            [name, *("-" if np.isnan(x) else f"{x:.1%}" for x in own), self.measure.show_range(spread)]
            for name, *own, spread in measures
        ]

    def table(self) -> str:
        return format_confusion(self.confusion, self.names, self.recall_intervals)

    def headlines(self) -> Iterator[Line]:
        yield "accuracy", f"{accuracy(self.confusion):.1%}"
        yield from super().headlines()

    def caveats(self) -> Iterator[str]:
        never_trained = np.isneginf(self.scores[np.arange(len(self.true)), self.true])
        if unseen := listed([self.names[i] for i in np.unique(self.true[never_trained])]):
            yield f"Clips of {unseen} count as wrong where no training clip had that label."
        if ties := sum(len(multimode(clip.votes)) > 1 for clip in self.clips):
            yield f"The raters of {ties} clip(s) are tied, and the label first in the alphabet counts as true."

    def details(self) -> Iterator[Line]:
        for title, value in zip(("macro-F1", "kappa", "AUC"), self.others.values(), strict=True):
            if value is not None:
                yield title, f"{value:.3f}"
        if self.agreement:
            text = "a rater matches the others {raters:.1%} of the time, the model {model:.1%} (alpha {alpha:.2f})"
            yield "agreement", text.format(**self.agreement)
        yield "calibration error", f"{self.calibration_error:.3f}"


class Rated(Outcome):
    @cached_property
    def margins(self) -> np.ndarray:
        """``(clips, ratings)``: the half-width of each prediction's interval."""
        return np.array([judged.calibration for judged in self.judged()])[self.fold_of]

    @cached_property
    def ratings(self) -> dict[str, dict[str, Any]]:
        """Each rating's scores. The mean that it is set beside is that of each fold's training clips."""
        means = np.array([self.targets.values[fold.train].mean(0) for fold in self.design.folds])
        of_mean, found = rating_sums(self.true, means[self.fold_of], self.subject_of), {}
        inside = np.abs(self.true - self.scores) <= self.margins
        for i, name in enumerate(self.names):
            own, plain = self.by_subject[:, i], of_mean[:, i]
            found[name] = {
                "r": correlation(own.sum(0)),
                "r_interval": correlation_interval(own[:, None]),
                "mae": mean_absolute_error(own.sum(0)),
                "mae_interval": interval(own, mean_absolute_error, (0, np.inf)),
                "mae_of_mean": mean_absolute_error(plain.sum(0)),
                "mae_of_mean_interval": interval(plain, mean_absolute_error, (0, np.inf)),
                "margin": self.margins[:, i].mean(),
                "coverage": inside[:, i].mean(),
                "agreement": rating_agreement([clip.ratings[name] for clip in self.clips], self.scores[:, i]),
            }
        return found

    def summary(self, tally: np.ndarray) -> dict[str, Any]:
        clips, errors = int(tally[0, 0]), mean_absolute_error(tally)
        each = {
            name: {"r": r if clips >= _FEWEST else None, "mae": error}
            for name, r, error in zip(self.names, correlation(tally), errors, strict=True)
        }
        r = self.measure.of(tally) if clips >= _FEWEST else None
        return {"clips": clips, "r": r, "mae": errors.mean(), "ratings": each, "sums": tally.tolist()}

    def results(self) -> dict[str, Any]:
        return {"mae": mean_absolute_error(self.by_subject.sum(0)).mean(), "ratings": self.ratings}

    def columns(self) -> dict[str, Sequence[Any]]:
        columns: dict[str, Sequence[Any]] = {"fold": [self.design.folds[i].name for i in self.fold_of]}
        kinds = {"": self.true, "predicted_": self.scores}
        kinds |= {"low_": self.scores - self.margins, "high_": self.scores + self.margins}
        for i, name in enumerate(self.names):
            columns |= {kind + name: [float(f"{x:.8g}") for x in own[:, i]] for kind, own in kinds.items()}
        return columns

    def rows(self) -> list[list[str]]:
        def show(own: dict[str, Any], key: str, form: str) -> str:
            spread = own[f"{key}_interval"]
            return f"{own[key]:{form}}" + (f" ({spread[0]:{form}} to {spread[1]:{form}})" if spread else "")

        header = ["rating", "r", "mean absolute error", "that of the mean", "95% prediction interval"]
        return [header] + [
            [
                name,
                show(own, "r", ".2f"),
                show(own, "mae", ".3g"),
                f"{own['mae_of_mean']:.3g}",
                f"+-{own['margin']:.3g}, held {own['coverage']:.0%}",
            ]
            for name, own in self.ratings.items()
        ]

    def details(self) -> Iterator[Line]:
        text = "a rater has r = {raters:.2f} with the others, the model {model:.2f} (alpha {alpha:.2f})"
        for name, own in self.ratings.items():
            if own["agreement"]:
                yield "agreement", f"{name}: {text.format(**own['agreement'])}"
