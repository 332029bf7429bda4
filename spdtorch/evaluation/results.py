"""What an evaluation found: as arrays, as text and as files."""

import os
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property, partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import clone

from spdtorch.estimators.base import Model
from spdtorch.estimators.fold import Fold
from spdtorch.estimators.rows import Rows
from spdtorch.estimators.targets import Ratings
from spdtorch.evaluation.candidates import Candidate
from spdtorch.evaluation.controls import TITLES
from spdtorch.evaluation.design import Design
from spdtorch.evaluation.grid import format_options
from spdtorch.evaluation.outcomes import Labelled, Line, Rated
from spdtorch.evaluation.permutation import p_value
from spdtorch.evaluation.ranking import format_p
from spdtorch.evaluation.records import design_caveats, provenance, write_results
from spdtorch.evaluation.scores import accuracy
from spdtorch.io.names import folded
from spdtorch.io.tables import format_table, write_table
from spdtorch.motion.descriptor import Descriptor
from spdtorch.recognition.folds import Judged
from spdtorch.recognition.multiview import Multiview
from spdtorch.recognition.novelty import UNKNOWN, cross_reasons
from spdtorch.runtime.errors import DataError
from spdtorch.runtime.wording import listed

_MOST_SHOWN = 40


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
        clips, truth, predicted: Each one's ``Clip``, label and predicted label; or ``(clips, labels)`` ratings.
        labels, subjects: The sorted class names, or the ratings' names; and the tested subjects.
        scores: ``(clips, labels)``; the highest wins. Minus infinity where a fold never trained on a class.
        score, interval: The balanced accuracy, or the ratings' mean r; and its 95% interval over subjects, which
            is None with one test subject.
        fold_of: Each clip's index in ``folds``.
        chosen, usual: For each fold, the descriptor, model and rows that it used; and those that most used.
        tuned: For each fold, the options that it chose; empty without tuning.
        references: For each tested subject, the clips that ``recentre`` or ``baseline`` compared theirs with.
            Under ``baseline``, ``prepared`` is without that label's clips.
        null_scores, p_value: The scores under shuffled labels, and the test's p-value or None.
        by: For each column that was asked for, the scores of the clips with each value.
    """

    def __init__(
        self,
        design: Design,
        scores: np.ndarray,
        chosen: Sequence[Candidate],
        timings: dict[str, float],
        judged: Mapping[int, Judged],
        null_scores: Sequence[float],
        columns: Mapping[str, Sequence[str]],
    ) -> None:
        self.design, self.chosen, self.timings = design, chosen, timings
        self.prepared, self.protocol = design.prepared, design.protocol
        self.targets, self.folds = design.targets, design.folds
        self.recentred, self.baseline = design.people.centring.recentre, design.people.centring.baseline
        kind = Rated if isinstance(self.targets, Ratings) else Labelled
        self.outcome = outcome = kind(design, scores, partial(_judge, design, chosen, dict(judged)))
        self.tested, self.clips, self.fold_of = outcome.tested, outcome.clips, outcome.fold_of
        self.labels, self.truth, self.predicted = outcome.names, outcome.true, outcome.decided
        if isinstance(outcome, Labelled):
            self.truth, self.predicted = self.targets.names[outcome.true], self.targets.names[outcome.decided]
        self.scores, self.score, self.interval = outcome.scores, outcome.score, outcome.interval
        self.usual = usual = max(dict.fromkeys(chosen), key=chosen.count)
        self.model, self.descriptor = usual.model, usual.model.describer(usual.descriptor)
        self.rows = usual.rows[self.tested]
        self.subjects = sorted({clip.subject for clip in self.clips})
        references = design.people.references
        self.references = {subject: references[subject] for subject in self.subjects} if references else {}
        self.tuned = [candidate.options for candidate in chosen if candidate.options]
        self.null_scores = np.array(null_scores)
        self.p_value = p_value(self.score, self.null_scores) if len(null_scores) else None
        self.by = {name: outcome.breakdown(own) for name, own in columns.items()}

    @property
    def _labelled(self) -> Labelled:
        if not isinstance(self.outcome, Labelled):
            raise DataError("the run predicted ratings, not labels: see its score, ratings and margins")
        return self.outcome

    @property
    def _rated(self) -> Rated:
        if not isinstance(self.outcome, Rated):
            raise DataError("the run predicted labels: give the data set a target, to predict ratings")
        return self.outcome

    @property
    def confusion(self) -> np.ndarray:
        """Counts of true labels (rows) against predicted ones."""
        return self._labelled.confusion

    @property
    def by_subject(self) -> np.ndarray:
        """The ``confusion`` of each of ``subjects``."""
        return self._labelled.by_subject

    @property
    def accuracy(self) -> float:
        return float(accuracy(self.confusion))

    @property
    def balanced_accuracy(self) -> float:
        return self._labelled.score

    @property
    def probabilities(self) -> np.ndarray:
        """``(clips, labels)`` probabilities, calibrated inside each fold's training clips."""
        return self._labelled.probabilities

    @property
    def calibration_error(self) -> float:
        """The expected calibration error of ``probabilities``."""
        return self._labelled.calibration_error

    @property
    def ratings(self) -> dict[str, dict[str, Any]]:
        """For each rating, its ``r``, ``mae`` and the rest, as in ``results.json``."""
        return self._rated.ratings

    @property
    def margins(self) -> np.ndarray:
        """The half-width of the 95% prediction interval of each of ``predicted``."""
        return self._rated.margins

    @property
    def controls(self) -> dict[str, float]:
        """What each nuisance scores alone: ``length``, ``rate``, ``filled`` and ``size``."""
        return {name: control.score for name, control in self.design.controls.items()}

    @property
    def confounds(self) -> list[str]:
        """The ``controls`` that beat chance."""
        return [name for name, control in self.design.controls.items() if control.beats_chance]

    @cached_property
    def sides(self) -> list[str]:
        """The labels that some fold's training subjects show to be sides, such as a left and a right punch."""
        if not isinstance(self.model, Multiview):
            return []
        found = self.model.sides(self.usual.rows, self.targets, self.folds)
        return sorted({words for own in found for words in own})

    def features(self, index: ArrayLike) -> np.ndarray:
        """Return the vectors that the model saw for the tested clips at ``index``."""
        return self.rows[index].tensor().numpy(force=True)

    @cached_property
    def reasons(self) -> np.ndarray:
        """Why a model trained in its fold would decline each clip, or "" if it would label it."""
        profiles = self.design.people.profiles()
        reasons = cross_reasons(profiles, self.targets.subjects, self.design.team_folds)
        for fold, judged in zip(self.folds, self.outcome.judged(), strict=True):
            reasons[fold.test[judged.unknown & (reasons[fold.test] == "")]] = UNKNOWN
        return reasons[self.tested]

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
    def caveats(self) -> list[str]:
        """What must be said wherever the score is shown."""
        alone = " and ".join(f"{TITLES[name]} ({self.design.controls[name].text})" for name in self.confounds)
        notes = {
            "The protocol trains and tests on clips of one take, which flatters it.": self.design.divides_takes,
            f"Chance is beaten by {alone} alone, so part of the score may not come from the movement.": alone,
            "Each subject was re-centred, using the test subject's unlabelled clips.": self.recentred,
            f"Each clip was compared with the same subject's {self.baseline} clips, the test subject's too; "
            "those are not scored.": self.baseline,
            "The interval has no width because the subjects scored alike, not because the score is certain.": (
                self.interval and np.isclose(*self.interval)
            ),
        }
        own = [note for note, applies in notes.items() if applies]
        return [*design_caveats(self.prepared, self.protocol), *own, *self.outcome.caveats()]

    @property
    def against_chance(self) -> str:
        """The p-value as text, or "" without permutations."""
        return format_p(self.p_value, len(self.null_scores))

    @property
    def shuffling(self) -> str:
        """How the labels were shuffled for the p-value."""
        units = " of whole subjects" if (self.design.parts.takes < 0).all() else ""
        alike = " and ".join(TITLES[name] for name in self.confounds)
        among = f" among {'those' if units else 'clips'} alike in {alike}" if alike else ""
        return f"{len(self.null_scores):,} permutations{units}{among}"

    def __str__(self) -> str:
        clips = "synthetic clips" if self.prepared.synthetic else "clips"
        people = f"{len(self.subjects)} subject{'s' * (len(self.subjects) != 1)}"
        findings = "\n".join([*(f"{title:<18} {text}" for title, text in self._findings()), *self.caveats])
        tables = (format_table(self.outcome.by_rows(*own)[:_MOST_SHOWN]) for own in self.by.items())
        title = f"{self.model.name}, {self.protocol.title}: {len(self.clips)} {clips} of {people}"
        return "\n\n".join([title, self.outcome.table(), findings, *tables])

    def _findings(self) -> Iterator[Line]:
        yield from self.outcome.headlines()
        for name in self.confounds:
            yield f"{name} alone", f"{self.design.controls[name].text}, which beats chance"
        if self.against_chance:
            average = self.outcome.measure.show(self.null_scores.mean())
            yield "against chance", f"{self.against_chance} ({self.shuffling}, which average {average})"
        yield from self.outcome.details()
        yield "would be declined", f"{self.declined_share:.1%} of the clips; the scores count them all"
        if self.sides:
            meaning = "these are sides, so a mirrored movement may get another answer"
            yield "sides", f"{listed(self.sides)}: {meaning}"
        for choice, count in Counter(map(format_options, self.tuned)).most_common():
            yield "tuned", f"{choice} in {count} of {len(self.folds)} folds"

    def results(self) -> dict[str, Any]:
        """Return the content of ``results.json``."""
        outcome = self.outcome

        def summaries(names: Sequence[str], tallies: np.ndarray) -> list[dict[str, Any]]:
            return [{"name": name, **outcome.summary(own)} for name, own in zip(names, tallies, strict=True)]

        return {
            outcome.measure.key: self.score,
            f"{outcome.measure.key}_interval": self.interval,
            **outcome.results(),
            "controls": self.controls,
            "confounds": self.confounds,
            "sides": self.sides,
            "by": self.by,
            "folds": summaries([fold.name for fold in self.folds], outcome.tally(self.fold_of)),
            "subjects": summaries(self.subjects, outcome.by_subject),
            "declined_share": self.declined_share,
            "p_value": self.p_value,
            "null_scores": self.null_scores.tolist(),
            "tuned": self.tuned,
            "recentred": self.recentred,
            "baseline": self.baseline,
            "references": self.references,
            "caveats": self.caveats,
            "device": str(self.rows.device),
            "timings": self.timings,
            **provenance(self.prepared, self.descriptor, self.model, self.protocol),
        }

    def _columns(self) -> dict[str, Sequence[Any]]:
        """Return the columns of ``predictions.csv``: ours, and then the data set's own."""
        columns: dict[str, Sequence[Any]] = {"clip": [clip.name for clip in self.clips]}
        columns |= {"subject": [clip.subject for clip in self.clips], **self.outcome.columns()}
        if "label" not in columns and any(clip.label for clip in self.clips):
            columns["label"] = [clip.label for clip in self.clips]
        ours = {folded(title): values for title, values in columns.items()}
        rated = {folded(name) for name in self.clips[0].ratings}
        for title in dict.fromkeys(title for clip in self.clips for title in clip.columns):
            values = [clip.columns.get(title, "") for clip in self.clips]
            if folded(title) not in rated and values not in (ours.get(folded(title)), columns["clip"]):
                columns[f"original_{title}" if folded(title) in ours else title] = values
        return columns

    def write(self, folder: str | os.PathLike[str], extra: Mapping[str, Any] | None = None) -> None:
        """Write ``predictions.csv`` and then ``results.json``, with the ``extra`` fields, in ``folder``."""
        columns = self._columns()
        write_table(Path(folder, "predictions.csv"), list(columns), zip(*columns.values(), strict=True))
        write_results(folder, {**self.results(), **(extra or {})})


def _judge(design: Design, chosen: Sequence[Candidate], known: dict[int, Judged]) -> list[Judged]:
    """Return each fold's calibration and declined clips. Unless they are ``known``, the folds are fitted again."""
    for candidate in {one for i, one in enumerate(chosen) if i not in known}:
        own = {i: fold for i, fold in enumerate(design.folds) if chosen[i] is candidate}
        known |= zip(own, candidate.cross_judge(design.targets, list(own.values())), strict=True)
    return [known[i] for i in range(len(chosen))]
