"""What an evaluation found: as arrays, as text and as files."""

import json
import os
import platform
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import asdict, is_dataclass
from functools import cache, cached_property
from importlib.metadata import version
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import clone

from spdtorch.estimators import calibration
from spdtorch.estimators.base import Model
from spdtorch.estimators.fold import Fold
from spdtorch.estimators.rows import Rows
from spdtorch.estimators.targets import Targets
from spdtorch.estimators.teams import form_teams
from spdtorch.evaluation.candidates import Candidate
from spdtorch.evaluation.grid import format_options
from spdtorch.evaluation.permutation import p_value
from spdtorch.evaluation.protocols import Protocol
from spdtorch.evaluation.ranking import format_p
from spdtorch.evaluation.scores import accuracy, balanced_accuracy, format_confusion, interval, per_class
from spdtorch.io.tables import write_table
from spdtorch.motion import Prepared
from spdtorch.motion.descriptor import Descriptor
from spdtorch.recognition.novelty import cross_reasons
from spdtorch.recognition.profiles import Profiles
from spdtorch.recognition.store import number_takes
from spdtorch.runtime.files import write_text
from spdtorch.runtime.wording import listed

FORMAT = 1


class FoldFit(NamedTuple):
    """A fold's fitted model and descriptor. ``rows[fold.train]`` are the rows that the model was fitted on."""

    fold: Fold
    model: Model
    descriptor: Descriptor
    rows: Rows


class Evaluation:
    """The outcome of ``evaluate``. Per-clip attributes cover the tested clips, in the data set's order.

    Attributes:
        tested: Their indices in ``prepared``.
        clips, truth, predicted: Each one's ``Clip``, label and predicted label.
        labels, subjects: The sorted class names, and the tested subjects.
        scores: ``(clips, labels)``; the highest wins. Minus infinity where a fold never trained on a class.
        confusion, by_subject: Counts of true (row) against predicted, pooled and for each of ``subjects``.
        interval: A 95% interval over subjects for ``balanced_accuracy``; None with one test subject.
        fold_of: Each clip's index in ``folds``.
        chosen: For each fold, the descriptor, model and rows that it used.
        tuned: For each fold, the options that it chose; empty without tuning. ``model``, ``descriptor`` and
            ``rows`` are then those that most folds chose.
        references: For each tested subject, the clips that ``recentre`` or ``baseline`` compared theirs with.
            Under ``baseline``, ``prepared`` is without that label's clips.
        null_scores, p_value: The balanced accuracies under shuffled labels, and the test's p-value or None.
    """

    def __init__(
        self,
        prepared: Prepared,
        targets: Targets,
        descriptor: Descriptor,
        model: Model,
        protocol: Protocol,
        folds: Sequence[Fold],
        scores: np.ndarray,
        rows: Rows,
        timings: dict[str, float],
        recentred: bool,
        *,
        baseline: str | None,
        references: Mapping[str, list[str]],
        profiles: Callable[[], Profiles],
        chosen: Sequence[Candidate],
        temperatures: Mapping[int, float],
        null_scores: Sequence[float],
    ) -> None:
        self.prepared, self.descriptor, self.model, self.protocol = prepared, descriptor, model, protocol
        self.targets, self.folds, self.timings, self.recentred = targets, folds, timings, recentred
        self.tested = np.sort(np.concatenate([fold.test for fold in folds]))
        self.clips = [prepared.clips[i] for i in self.tested]
        self.rows, self.scores = rows[self.tested], scores[self.tested]
        names, classes = targets.names, targets.classes
        subjects, owner = np.unique([clip.subject for clip in self.clips], return_inverse=True)
        self.labels: list[str] = names.tolist()
        self.subjects: list[str] = subjects.tolist()
        self.baseline = baseline
        self.references = {subject: references[subject] for subject in self.subjects} if references else {}
        self._true_classes, predicted = classes[self.tested], self.scores.argmax(1)
        self.truth, self.predicted = names[self._true_classes], names[predicted]
        self.by_subject = self._confusions(owner)
        self.confusion = self.by_subject.sum(0)
        self.accuracy = float(accuracy(self.confusion))
        self.balanced_accuracy = float(balanced_accuracy(self.confusion))
        self.interval = interval(self.by_subject)
        fold_of = np.zeros(len(prepared.clips), int)
        for i, fold in enumerate(folds):
            fold_of[fold.test] = i
        self.fold_of = fold_of[self.tested]
        self.chosen = chosen
        self.tuned = [candidate.options for candidate in self.chosen if candidate.options]
        self._temperatures, self._profiles = dict(temperatures), profiles
        self.null_scores = np.array(null_scores)
        self.p_value = p_value(self.balanced_accuracy, self.null_scores) if len(null_scores) else None

    def _confusions(self, groups: np.ndarray) -> np.ndarray:
        counts = np.zeros((groups.max() + 1, len(self.labels), len(self.labels)), int)
        np.add.at(counts, (groups, self._true_classes, self.scores.argmax(1)), 1)
        return counts

    def features(self, index: ArrayLike) -> np.ndarray:
        """Return the vectors that the model saw for the tested clips at ``index``."""
        return self.rows[index].tensor().numpy(force=True)

    @cached_property
    def probabilities(self) -> np.ndarray:
        """``(clips, labels)`` probabilities, calibrated inside each fold's training clips."""
        for chosen in () if self._temperatures else set(self.chosen):
            own = {i: fold for i, fold in enumerate(self.folds) if self.chosen[i] is chosen}
            results = chosen.model.cross_calibrated(chosen.rows, self.targets, list(own.values()))
            self._temperatures |= {i: temperature for i, (_, temperature) in zip(own, results, strict=True)}
        probabilities = np.empty_like(self.scores)
        for i, temperature in self._temperatures.items():
            tested = self.fold_of == i
            probabilities[tested] = calibration.probabilities(self.scores[tested], temperature)
        return probabilities

    @property
    def calibration_error(self) -> float:
        """The expected calibration error of ``probabilities``."""
        return calibration.calibration_error(self.probabilities, self._true_classes)

    @cached_property
    def reasons(self) -> np.ndarray:
        """Why a model trained in its fold would decline each clip, or "" if it would label it."""
        folds = [team.fold for team in form_teams(self.folds, self.targets)]
        return cross_reasons(self._profiles(), self.targets.subjects, folds)[self.tested]

    @property
    def declined_share(self) -> float:
        """The share of the clips that ``predict`` would give no label. The scores count them all."""
        return float(np.mean(self.reasons != ""))

    def fit_fold(self, index: int) -> FoldFit:
        """Fit the model of ``folds[index]`` again, on its training clips and with the options that it chose."""
        fold, chosen = self.folds[index], self.chosen[index]
        model = clone(chosen.model).fit_targets(chosen.rows[fold.train], self.targets[fold.train])
        return FoldFit(fold, model, model.describer(chosen.descriptor), chosen.rows)

    @property
    def _divides_takes(self) -> bool:
        if self.protocol.keeps_subjects_apart:
            return False
        takes = number_takes(self.prepared.clips)
        return any(np.isin(takes[test], takes[train]).any() for _, train, test in self.folds)

    @property
    def caveats(self) -> list[str]:
        """What must be said wherever the score is shown."""
        own = self.scores[np.arange(len(self.clips)), self._true_classes]
        unseen = listed(np.unique(self.truth[np.isneginf(own)]).tolist())
        notes = {
            "The data are synthetic: the score says nothing of real people.": self.prepared.synthetic,
            "The test subjects were also trained on.": not self.protocol.keeps_subjects_apart,
            "The protocol trains and tests on clips of one take, which flatters it.": self._divides_takes,
            "Each subject was re-centred, using the test subject's unlabelled clips.": self.recentred,
            f"Each clip was compared with the same subject's {self.baseline} clips, the test subject's too; "
            "those are not scored.": self.baseline,
            f"Clips of {unseen} count as wrong where no training clip had that label.": unseen,
            "The interval has no width because the subjects scored alike, not because the score is certain.": (
                self.interval and np.isclose(*self.interval)
            ),
        }
        return [note for note, applies in notes.items() if applies]

    def __str__(self) -> str:
        spread = (
            " (95% interval over subjects: {:.1%} to {:.1%})".format(*self.interval) if self.interval else ""
        )
        return "\n".join(
            [
                f"{self.model.name}, {self.protocol.title}: {len(self.clips)} "
                f"{'synthetic ' if self.prepared.synthetic else ''}clips of {len(self.subjects)} subjects",
                "",
                format_confusion(self.confusion, self.labels),
                "",
                f"accuracy           {self.accuracy:.1%}",
                f"balanced accuracy  {self.balanced_accuracy:.1%}{spread}",
                *self._findings(),
                *self.caveats,
            ]
        )

    def _findings(self) -> Iterator[str]:
        if self.p_value is not None:
            yield (
                f"against chance     {format_p(self.p_value)} ({len(self.null_scores):,} permutations, "
                f"which average {self.null_scores.mean():.1%})"
            )
        yield f"calibration error  {self.calibration_error:.3f}"
        yield f"would be declined  {self.declined_share:.1%} of the clips; the scores count them all"
        choices = Counter(map(format_options, self.tuned))
        for choice, count in choices.most_common():
            yield f"tuned              {choice} in {count} of {len(self.folds)} folds"

    def results(self) -> dict[str, Any]:
        """Return the content of ``results.json``."""
        measures = per_class(self.confusion)
        protocol: dict[str, Any] = asdict(self.protocol) if is_dataclass(self.protocol) else {}
        return {
            "format": FORMAT,
            "accuracy": self.accuracy,
            "balanced_accuracy": self.balanced_accuracy,
            "accuracy_interval": interval(self.by_subject, balanced=False),
            "balanced_accuracy_interval": self.interval,
            "labels": self.labels,
            "confusion": self.confusion.tolist(),
            "folds": _scores([fold.name for fold in self.folds], self._confusions(self.fold_of)),
            "subjects": _scores(self.subjects, self.by_subject),
            "per_class": {
                label: {name: None if np.isnan(each[i]) else each[i] for name, each in measures.items()}
                | {"clips": int(self.confusion[i].sum())}
                for i, label in enumerate(self.labels)
            },
            "calibration_error": self.calibration_error,
            "declined_share": self.declined_share,
            "p_value": self.p_value,
            "null_scores": self.null_scores.tolist(),
            "tuned": self.tuned,
            "synthetic": self.prepared.synthetic,
            "recentred": self.recentred,
            "baseline": self.baseline,
            "references": self.references,
            "caveats": self.caveats,
            "model": {"name": self.model.name, **self.model.get_params()},
            "descriptor": self.descriptor.settings,
            "protocol": {"name": self.protocol.name, **protocol},
            "markers": list(self.prepared.layout.markers),
            "notes": list(self.prepared.notes),
            "skipped": dict(self.prepared.skipped),
            "fingerprint": self.prepared.fingerprint,
            "device": str(self.rows.device),
            "timings": self.timings,
            "versions": dict(_versions()),
        }

    def write(self, folder: str | os.PathLike[str], extra: Mapping[str, Any] | None = None) -> None:
        """Write ``predictions.csv`` and then ``results.json``, with the ``extra`` fields, in ``folder``."""
        header = ["clip", "subject", "label", "predicted", "fold", *(f"probability_{x}" for x in self.labels)]
        # Rounded, because the last digits vary with the threads and the memory budget.
        columns = self.clips, self.predicted.tolist(), self.fold_of, self.probabilities.round(6).tolist()
        rows = [
            (clip.name, clip.subject, clip.label, predicted, self.folds[fold].name, *probabilities)
            for clip, predicted, fold, probabilities in zip(*columns, strict=True)
        ]
        write_table(Path(folder, "predictions.csv"), header, rows)
        text = json.dumps({**self.results(), **(extra or {})}, indent=1, ensure_ascii=False, default=_plain)
        write_text(Path(folder, "results.json"), text + "\n")


@cache
def _versions() -> dict[str, str]:
    libraries = ("spdtorch", "torch", "numpy", "scipy", "scikit-learn")
    return {"python": platform.python_version()} | {name: version(name) for name in libraries}


def _plain(value: object) -> object:
    if isinstance(value, np.generic | np.ndarray):
        return value.tolist()
    return list(value) if isinstance(value, Sequence) else str(value)


def _scores(names: Sequence[str], confusions: np.ndarray) -> list[dict[str, Any]]:
    return [
        {
            "name": name,
            "clips": int(c.sum()),
            "accuracy": accuracy(c),
            "balanced_accuracy": balanced_accuracy(c),
            "clips_by_label": c.sum(1).tolist(),
            "correct_by_label": c.diagonal().tolist(),
        }
        for name, c in zip(names, confusions, strict=True)
    ]
