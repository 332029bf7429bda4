"""What an evaluation found: as arrays, as text and as files."""

import json
import os
import platform
from collections.abc import Mapping, Sequence
from dataclasses import asdict, is_dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from spdtorch.evaluation.protocols import Protocol
from spdtorch.evaluation.scores import accuracy, balanced_accuracy, format_confusion, interval
from spdtorch.io.names import listed
from spdtorch.io.tables import format_table, write_table
from spdtorch.models.base import Model
from spdtorch.models.fold import Fold
from spdtorch.motion import Prepared
from spdtorch.motion.descriptor import Descriptor
from spdtorch.motion.storage.rows import Rows
from spdtorch.runtime.files import write_text

FORMAT = 1


class Evaluation:
    """The outcome of ``evaluate``. Per-clip attributes cover the tested clips, in the data set's order.

    Attributes:
        tested: Their indices in ``prepared``.
        clips, truth, predicted: Each one's ``Clip``, label and predicted label.
        labels, subjects: The sorted class names, and the tested subjects.
        scores: ``(clips, labels)``; the highest wins. Minus infinity where a fold never trained on a class.
        confusion, by_subject: Counts of true (row) against predicted, pooled and for each of ``subjects``.
        interval: A 95% interval over subjects for ``balanced_accuracy``; None with one test subject.
    """

    def __init__(
        self,
        prepared: Prepared,
        descriptor: Descriptor,
        model: Model,
        protocol: Protocol,
        folds: Sequence[Fold],
        scores: np.ndarray,
        rows: Rows,
        timings: dict[str, float],
        recentred: bool,
    ) -> None:
        self.prepared, self.descriptor, self.model, self.protocol = prepared, descriptor, model, protocol
        self.folds, self.timings, self.recentred = folds, timings, recentred
        self.tested = np.sort(np.concatenate([fold.test for fold in folds]))
        self.clips = [prepared.clips[i] for i in self.tested]
        self.rows, self.scores = rows[self.tested], scores[self.tested]
        names, classes = np.unique([clip.label for clip in prepared.clips], return_inverse=True)
        subjects, owner = np.unique([clip.subject for clip in self.clips], return_inverse=True)
        self.labels: list[str] = names.tolist()
        self.subjects: list[str] = subjects.tolist()
        self._true_classes, predicted = classes[self.tested], self.scores.argmax(1)
        self.truth, self.predicted = names[self._true_classes], names[predicted]
        self.by_subject = self._confusions(owner)
        self.confusion = self.by_subject.sum(0)
        self.accuracy = float(accuracy(self.confusion))
        self.balanced_accuracy = float(balanced_accuracy(self.confusion))
        self.interval = interval(self.by_subject)

    def _confusions(self, groups: np.ndarray) -> np.ndarray:
        counts = np.zeros((groups.max() + 1, len(self.labels), len(self.labels)), int)
        np.add.at(counts, (groups, self._true_classes, self.scores.argmax(1)), 1)
        return counts

    def features(self, index: ArrayLike) -> np.ndarray:
        """Return the vectors that the model saw for the tested clips at ``index``."""
        return self.rows[index].tensor().numpy(force=True)

    @property
    def caveats(self) -> list[str]:
        """What must be said wherever the score is shown."""
        own = self.scores[np.arange(len(self.clips)), self._true_classes]
        unseen = listed(np.unique(self.truth[np.isneginf(own)]).tolist())
        notes = {
            "The data are synthetic: the score says nothing of real people.": self.prepared.synthetic,
            "The test subjects were also trained on.": not self.protocol.keeps_subjects_apart,
            "Each subject was re-centred, using the test subject's unlabelled clips.": self.recentred,
            f"Clips of {unseen} count as wrong where no training clip had that label.": unseen,
        }
        return [note for note, applies in notes.items() if applies]

    def __str__(self) -> str:
        spread = (
            " (95% interval over subjects: {:.1%} to {:.1%})".format(*self.interval) if self.interval else ""
        )
        return "\n".join(
            [
                f"{self.model.name}, {self.protocol.title}: {len(self.clips)} "
                f"{'synthetic ' * self.prepared.synthetic}clips of {len(self.subjects)} subjects",
                "",
                format_confusion(self.confusion, self.labels),
                "",
                f"accuracy           {self.accuracy:.1%}",
                f"balanced accuracy  {self.balanced_accuracy:.1%}{spread}",
                *self.caveats,
            ]
        )

    def results(self) -> dict[str, Any]:
        """Return the content of ``results.json``."""
        fold_of = np.zeros(len(self.prepared.clips), int)
        for i, fold in enumerate(self.folds):
            fold_of[fold.test] = i
        protocol: dict[str, Any] = asdict(self.protocol) if is_dataclass(self.protocol) else {}
        return {
            "format": FORMAT,
            "accuracy": self.accuracy,
            "balanced_accuracy": self.balanced_accuracy,
            "accuracy_interval": interval(self.by_subject, balanced=False),
            "balanced_accuracy_interval": self.interval,
            "labels": self.labels,
            "confusion": self.confusion.tolist(),
            "folds": _scores([fold.name for fold in self.folds], self._confusions(fold_of[self.tested])),
            "subjects": _scores(self.subjects, self.by_subject),
            "synthetic": self.prepared.synthetic,
            "recentred": self.recentred,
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
            "versions": {"python": platform.python_version()}
            | {name: version(name) for name in ("spdtorch", "torch", "numpy", "scipy", "scikit-learn")},
        }

    def write(self, folder: str | os.PathLike[str], extra: Mapping[str, Any] | None = None) -> None:
        """Write ``predictions.csv`` and then ``results.json``, with the ``extra`` fields, in ``folder``."""
        write_table(
            Path(folder, "predictions.csv"),
            ["clip", "subject", "label", "predicted"],
            [
                (c.name, c.subject, c.label, p)
                for c, p in zip(self.clips, self.predicted.tolist(), strict=True)
            ],
        )
        text = json.dumps({**self.results(), **(extra or {})}, indent=1, ensure_ascii=False, default=_plain)
        write_text(Path(folder, "results.json"), text + "\n")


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
        }
        for name, c in zip(names, confusions, strict=True)
    ]


def format_comparison(evaluations: Mapping[str, Sequence[Evaluation]]) -> str:
    """Lay out named models (rows) under the same protocols (columns), as in Kapur et al.'s Table 2.

    With one protocol the columns are its accuracy, balanced accuracy and interval.
    """
    first = next(iter(evaluations.values()))
    notes = first[-1].caveats
    if len(first) == 1:
        rows = [["model", "accuracy", "balanced", "95% interval"]] + [
            [
                name,
                f"{one.accuracy:.1%}",
                f"{one.balanced_accuracy:.1%}",
                "{:.1%} to {:.1%}".format(*one.interval) if one.interval else "-",
            ]
            for name, (one,) in evaluations.items()
        ]
    else:
        columns = [_COLUMNS.get(one.protocol.name, one.protocol.name) for one in first]
        rows = [["Classifier", *columns]] + [[name, *map(_cell, row)] for name, row in evaluations.items()]
        apart = [name for name, one in zip(columns, first, strict=True) if one.protocol.keeps_subjects_apart]
        notes = [
            "Accuracy; with +-, its mean and standard deviation over subjects.",
            *([f"Only {' and '.join(apart)} keeps the test subjects out of training."] if apart else []),
            *notes,
        ]
    return "\n".join([format_table(rows), *notes])


_COLUMNS = {"kfold": "All", "within": "Subject", "loso": "Leave One Out"}


def _cell(evaluation: Evaluation) -> str:
    if evaluation.protocol.name == "kfold" or len(evaluation.subjects) < 2:
        return f"{evaluation.accuracy:.1%}"
    each = accuracy(evaluation.by_subject)
    return f"{each.mean():.1%} +- {each.std(ddof=1):.1%}"
