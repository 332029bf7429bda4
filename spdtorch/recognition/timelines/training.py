"""Learning the labelled stretches of takes against the rest.

Trial models first search training takes that they were not trained on. What they find calibrates the final model,
and the background that most misled them joins its examples (hard negative mining).
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import torch
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression

from spdtorch.estimators.base import Model
from spdtorch.estimators.fold import Fold
from spdtorch.estimators.ridge import Ridge
from spdtorch.estimators.targets import Targets, number
from spdtorch.motion import Prepared
from spdtorch.motion.descriptor import Descriptor
from spdtorch.motion.descriptor.kinematics import Clips
from spdtorch.motion.descriptor.parts import Parts
from spdtorch.recognition.detector import BACKGROUND, Detector
from spdtorch.recognition.multiview import Multiview
from spdtorch.recognition.novelty import Novelty
from spdtorch.recognition.prediction import Prediction
from spdtorch.recognition.profiles import Profiler
from spdtorch.recognition.recogniser import Recogniser
from spdtorch.recognition.reliance import Reliance
from spdtorch.recognition.store import Store
from spdtorch.recognition.timelines.events import Timeline, match
from spdtorch.recognition.timelines.examples import QUARTERS, Examples
from spdtorch.recognition.timelines.finders import Peaks
from spdtorch.recognition.timelines.scanning import Search, in_batches, in_seconds, joined, shares_of
from spdtorch.recognition.timelines.windows import Windows, cut_takes
from spdtorch.runtime.errors import DataError
from spdtorch.runtime.progress import progress

_TEAMS = 4
# From this many subjects, the folds of a leave-one-subject-out run share the fits that calibrate them.
_SHARING_SUBJECTS = 8
_MODELS_AT_ONCE = 6  # that are held, so that a window is described once for them all


def fit_events(
    takes: Prepared,
    descriptor: Descriptor,
    model: Model,
    *,
    device: str | torch.device = "auto",
    seed: int = 0,
) -> Recogniser:
    """Train a copy of ``model`` to find events in ``takes``, which were prepared from ``Dataset.uncut``."""
    return next(train_and_search(takes, descriptor, model, [Fold.of_all(len(takes))], device, seed))[0]


class _Trial(NamedTuple):
    """Flags of the quarters of takes that a model is trained on, and of those that it then searches."""

    train: np.ndarray
    search: np.ndarray


class _Findings(NamedTuple):
    """What a trial model made of the quarters that it searched. Each row starts with its quarter.

    A row of ``candidates``, for each event that it might report, has its lead and whether it is right. One of
    ``background``, for each such window, has its best label's probability, and its take, first frame and stop.
    """

    candidates: np.ndarray
    background: np.ndarray

    def within(self, flags: np.ndarray) -> "_Findings":
        return _Findings(*(rows[flags[rows[:, 0].astype(int)]] for rows in self))

    @staticmethod
    def joined(parts: Sequence["_Findings"]) -> "_Findings":
        nothing = np.empty((0, 3)), np.empty((0, 5))
        return _Findings(*map(np.concatenate, zip(nothing, *parts, strict=True)))

    @property
    def hardest(self) -> np.ndarray:
        return self.background[np.argsort(-self.background[:, 1], kind="stable"), 2:].astype(int)


def train_and_search(
    takes: Prepared,
    descriptor: Descriptor,
    model: Model,
    folds: Sequence[Fold],
    device: str | torch.device = "auto",
    seed: int = 0,
) -> Iterator[tuple[Recogniser, list[Timeline]]]:
    """Yield each fold's recogniser, which owes nothing to its test takes, and the timelines of those."""
    model = model.seeded(seed)
    model.check()
    examples = Examples(takes, seed)
    quarters = np.arange(len(takes)).repeat(QUARTERS)
    outer = [_Trial(np.isin(quarters, train), np.isin(quarters, test)) for _, train, test in folds]
    for fold, trial in zip(folds, outer, strict=True):
        if not examples.can_teach(trial.train):
            raise DataError(
                f"fold {fold.name!r} has no event to train on, or nothing to tell its events from"
            )
    inner = [list(_inner_trials(trial, examples, len(folds) > 2)) for trial in outer]
    shared: dict[bytes, _Trial] = {}
    for train, search in (trial for trials in inner for trial in trials):
        earlier = shared.get(train.tobytes())
        shared[train.tobytes()] = _Trial(train, search | earlier.search if earlier else search)

    trainer = _Trainer(examples, descriptor, model, device)
    samples = [examples.sample_background(trial.train) for trial in shared.values()]
    first_round = trainer.run(list(shared.values()), samples)
    found = {key: _findings(examples, *result) for key, result in zip(shared, first_round, strict=True)}

    def findings(trials: list[_Trial]) -> _Findings:
        return _Findings.joined([found[train.tobytes()].within(search) for train, search in trials])

    samples = [
        examples.sample_background(trial.train, findings(trials).hardest)
        for trial, trials in zip(outer, inner, strict=True)
    ]
    for trials, (recogniser, searched) in zip(inner, trainer.run(outer, samples), strict=True):
        true_count = sum(examples.count_events(search) for _, search in trials)
        _, leads, hits = findings(trials).candidates.T
        recogniser = replace(recogniser, events=_calibrated(recogniser, leads, hits > 0, true_count))
        timeline = Search(recogniser).timeline
        yield recogniser, [timeline(*searched[take], takes.rates[take]) for take in searched]


def _inner_trials(outer: _Trial, examples: Examples, may_share: bool) -> Iterator[_Trial]:
    """Leave out teams of the training subjects in turn: of one subject's takes, or one take's quarters, if need be."""
    train, subjects = outer.train, examples.subjects.repeat(QUARTERS)
    teams = subjects % _TEAMS
    tested = np.unique(teams[outer.search])
    is_apart = not np.isin(subjects[outer.search], subjects[train]).any()
    if may_share and is_apart and len(tested) == 1 and subjects.max() + 1 >= _SHARING_SUBJECTS:
        train = train & (teams != tested)  # so six fits, each on two teams, serve any number of folds
    else:
        quarters = np.arange(len(train))
        units = next(unit for unit in (subjects, quarters // QUARTERS, quarters) if np.ptp(unit[train]))
        teams[train] = number(units[train]) % _TEAMS
    for team in np.unique(teams[train]):
        if examples.can_teach(rest := train & (teams != team)):
            yield _Trial(rest, train & (teams == team))


_Searched = dict[int, tuple[np.ndarray, Prediction]]  # for each take, its windows' spans and their prediction


@dataclass(frozen=True)
class _Trainer:
    examples: Examples
    descriptor: Descriptor
    model: Model
    device: str | torch.device

    def run(
        self, trials: Sequence[_Trial], samples: Sequence[np.ndarray]
    ) -> Iterator[tuple[Recogniser, _Searched]]:
        """Yield each trial's recogniser, not yet calibrated, with what it makes of the windows that it searches.

        Each is trained on its events and its sample of background.
        """
        if not trials:
            return
        takes = self.examples.takes
        windows, labels, sources, chosen = self.examples.cut([trial.train for trial in trials], samples)
        targets, profiler = Targets.of(labels, self.examples.subjects[sources]), Profiler(windows)
        rows = Store(windows, self.descriptor, self.device).rows(self.model, watch=profiler.watch)

        def fit(index: int) -> Recogniser:
            own, trial = chosen[index], trials[index]
            model = clone(self.model).fit_targets(rows[own], targets[own])
            model.calibrate()
            novelty = Novelty.fit(profiler.profiles(), targets.subjects, own)
            kept = takes.layout, takes.cleaning, takes.synthetic, novelty
            recogniser = Recogniser(model, self.descriptor, *kept, events=self.examples.detector(trial.train))
            if trial.search.any():
                return recogniser
            # One that searches nothing here is to be saved, and was trained on all these windows.
            if isinstance(model, Multiview):
                (sides,) = model.sides(rows, targets, [Fold.of_all(len(rows))])
                recogniser = replace(recogniser, sides=tuple(sides))
            return self._with_reliance(recogniser, windows, targets)

        for first in progress(range(0, len(trials), _MODELS_AT_ONCE), "fits"):
            group = range(first, min(first + _MODELS_AT_ONCE, len(trials)))
            recognisers = [fit(index) for index in group]
            yield from zip(recognisers, self._search(recognisers, [trials[i] for i in group]), strict=True)

    def _with_reliance(self, recogniser: Recogniser, windows: Windows, targets: Targets) -> Recogniser:
        """Prepare a recogniser for takes that lack markers."""
        model, layout = recogniser.model, recogniser.layout
        if not isinstance(model, Ridge) or model.held_out_ is None or len(layout.markers) <= 2:
            return recogniser

        def score(clips: Clips) -> np.ndarray:
            return model.predict_rows(Store(clips, self.descriptor, self.device).rows(model, training=False))

        # The background outnumbers the events, and mostly stays background whatever is missing.
        own = np.flatnonzero(targets.names[targets.classes] != BACKGROUND)
        events = Parts(windows, [(i, 0, windows.lengths[i]) for i in own.tolist()])
        reliance = Reliance.fit(events, targets[own], model.held_out_[own], score)
        return replace(recogniser, layout=replace(layout, covariance=reliance.covariance), reliance=reliance)

    def _search(self, recognisers: list[Recogniser], trials: list[_Trial]) -> list[_Searched]:
        takes, results = self.examples.takes, [_Searched() for _ in trials]
        ladders = [recogniser.events.lengths for recogniser in recognisers if recogniser.events]
        for take in range(len(takes)):
            spans, lengths, quarters = self.examples.grid(take, sorted(set().union(*ladders)))
            wanted = np.array(
                [t.search[quarters] & np.isin(lengths, own) for t, own in zip(trials, ladders, strict=True)]
            )
            spans, wanted = spans[wanted.any(0)], wanted[:, wanted.any(0)]
            parts, done = defaultdict(list), 0
            for batch in in_batches(cut_takes(takes.subset([take]), [spans]), takes.layout):
                described = recognisers[0]._describe(batch, self.device, None)
                for i, own in enumerate(wanted[:, done : done + len(batch.clips)]):
                    if own.any():
                        prediction = replace(recognisers[i]._label(described, {}, False), times=batch.times)
                        parts[i].append(prediction.rows(np.flatnonzero(own)))
                done += len(batch.clips)
            for i, predictions in parts.items():
                results[i][take] = spans[wanted[i]], joined(predictions)
        return results


def _findings(examples: Examples, recogniser: Recogniser, searched: _Searched) -> _Findings:
    assert recogniser.events
    parts = []
    for take, (spans, prediction) in searched.items():
        rate = examples.takes.rates[take]
        peaks = Peaks(recogniser.events, rate)
        peaks.add(spans, prediction)
        found = peaks.settle(np.inf)
        hits = match(in_seconds(found, rate), examples.events[take]) >= 0
        quarters = examples.quarters(take, np.array([one[:2] for one in found]).reshape(-1, 2))
        candidates = np.column_stack([quarters, [one.lead for one in found], hits])
        best = shares_of(prediction, list(recogniser.events.ranges)).max(1)
        windows = np.column_stack(
            [examples.quarters(take, spans), best, np.full(len(spans), take), spans[:, :2]]
        )
        parts.append(_Findings(candidates, windows[examples.is_background(take, spans)]))
    return _Findings.joined(parts)


def _calibrated(recogniser: Recogniser, leads: np.ndarray, hits: np.ndarray, true_count: int) -> Detector:
    """Fit the detector's probabilities to candidates from left-out takes, by Platt scaling."""
    assert recogniser.events
    temperature = recogniser.model.calibrate() or np.inf
    plain = replace(recogniser.events, slope=1 / temperature or 1.0, threshold=0.5)
    if hits.all() or not hits.any() or not leads.std() > 0:
        return plain
    # Platt's targets: a few candidates that are all judged rightly must not lead to certainty.
    shares = np.where(hits, 1 - 1 / (hits.sum() + 2), 1 / ((~hits).sum() + 2))
    scaled = np.tile(leads / leads.std(), 2)[:, None]
    fit = LogisticRegression(C=1e3).fit(scaled, np.repeat([1, 0], len(hits)), np.r_[shares, 1 - shares])
    if not (slope := float(fit.coef_[0, 0] / leads.std())) > 0:
        return plain
    ranked = hits[np.argsort(-leads)]
    best_f1 = (2 * ranked.cumsum() / (np.arange(len(ranked)) + 1 + true_count)).max()
    # Reporting an event raises the expected F1 exactly if its probability is above half the best F1.
    threshold = float(min(best_f1, 1) / 2)
    return replace(plain, slope=slope, intercept=float(fit.intercept_[0]), threshold=threshold)
