"""From clips or windows to a prediction: describing them, meeting their people, scoring and declining."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch

from spdtorch.estimators.base import Model
from spdtorch.estimators.rows import Rows
from spdtorch.io import Clip
from spdtorch.motion import Prepared
from spdtorch.motion.descriptor.kinematics import Clips
from spdtorch.motion.descriptor.parts import Parts
from spdtorch.recognition.centres import Centre, mean_row, own_mean, views_of
from spdtorch.recognition.familiarity import Familiarity, Sample, Verdicts, judge
from spdtorch.recognition.novelty import LONG, MISSING, UNKNOWN, Novelty
from spdtorch.recognition.people import by_subject, less_centres
from spdtorch.recognition.prediction import Prediction
from spdtorch.recognition.profiles import Profiler, Profiles
from spdtorch.recognition.saved import Saved
from spdtorch.recognition.store import Store
from spdtorch.recognition.timelines.windows import Windows
from spdtorch.runtime.cache import Cache
from spdtorch.runtime.errors import DataError
from spdtorch.runtime.wording import listed


class Described(NamedTuple):
    """Clips or windows, with all that labelling them needs. A model that declines nothing has no profiles.

    ``missing`` has the markers of each that are estimated.
    """

    clips: Sequence[Clip]
    rows: Rows
    profiles: Profiles | None
    missing: Sequence[tuple[int, ...]]
    are_windows: bool


class Person(NamedTuple):
    """What a model knows of a new person. ``fault`` is set if declined clips had to serve as the reference.

    ``share`` is the weight of the centred scores, beside those of a plain model.
    """

    centre: Centre
    share: float
    novelty: Novelty | None
    references: list[str]
    fault: DataError | None


class Labeller(Saved):
    """The steps that all of a ``Recogniser``'s ways of predicting share."""

    def _describe(
        self, clips: Prepared | Windows, device: str | torch.device, cache: Cache | None
    ) -> Described:
        missing = [clips.plan(index).missing for index in range(len(clips.clips))]
        are_windows = isinstance(clips, Windows)
        # A whole clip has lost its still ends already.
        moving: Clips = Parts.moving(clips) if are_windows and self.cleaning.trim else clips
        profiler = Profiler(moving, cache) if self.novelty else None
        store = Store(moving, self.descriptor, device, cache)
        rows = store.rows(self.model, training=False, watch=profiler.watch if profiler else None)
        return Described(clips.clips, rows, profiler.profiles() if profiler else None, missing, are_windows)

    def _meet(self, subjects: list[str], source: Described, apart: bool) -> dict[str, Person]:
        """Calibrate to new people from their references, which are in ``source``."""
        known = by_subject(source.clips)
        if len(subjects) == len(known) == 1 and "" in (*subjects, *known):
            known = {subjects[0]: np.arange(len(source.clips))}
        elif "" in (*subjects, *known):
            named = listed(sorted({*subjects, *known} - {""}))
            raise DataError(
                f"some takes have no subject, and others are of {named}: give one person's takes at a time, or "
                "name the subject of each take and reference"
            )
        return {name: self._person(name, known.get(name, np.arange(0)), source, apart) for name in subjects}

    def _person(self, subject: str, own: np.ndarray, source: Described, apart: bool) -> Person:
        def count(index: np.ndarray) -> int:
            """Windows of a single take make a mean only if that take was set ``apart`` as the reference."""
            takes = len({id(source.clips[i]) for i in index})
            return len(index) if apart and takes == 1 else takes

        least, novelty, fault = self.centring.least(bool(self.fallback)), self.novelty, None
        if count(own) < least:
            raise self.centring.too_few([subject])
        if novelty and source.profiles:
            novelty = novelty.beside(source.profiles.take(own))
            reasons = self._reasons(source, own, novelty)
            if count(usable := own[reasons == ""]) >= least:
                own = usable
            else:
                declined = {source.clips[i].name: why for i, why in zip(own, reasons, strict=True) if why}
                causes = listed([f"{name} ({why})" for name, why in declined.items()])
                fault = self.centring.too_few([subject], f" without those that are declined, {causes}")
        rows, clips = source.rows[own], [source.clips[i] for i in own]
        views, share = views_of(self.model.describer(self.descriptor), rows.width), 1.0
        baselines = self.baselines
        centre = baselines.centre(mean_row(rows, clips), views) if baselines else own_mean(rows, clips, views)
        if self.fallback:
            model, familiarity, balance = self.fallback
            centred = self.model.predict_rows(less_centres(rows, clips, lambda _: centre))
            share = balance.share(centred, _score(model, familiarity, rows), count(own))
        return Person(centre, share, novelty, list(dict.fromkeys(clip.name for clip in clips)), fault)

    def _reasons(self, described: Described, own: np.ndarray, novelty: Novelty) -> np.ndarray:
        """Return why the clips at ``own`` cannot be labelled, as far as their frames show."""
        assert described.profiles
        reasons = novelty.reasons(described.profiles.take(own))
        if described.are_windows:  # their length is the user's choice
            reasons[reasons == LONG] = ""
        missing = [described.missing[i] for i in own]
        trusted = {(), *filter(self.reliance.trusts, set(missing) - {()})} if self.reliance else {()}
        reasons[[markers not in trusted for markers in missing]] = MISSING
        return reasons

    def _label(self, described: Described, people: Mapping[str, Person], force: bool) -> Prediction:
        clips, rows = described.clips, described.rows
        centred = less_centres(rows, clips, lambda subject: people[subject].centre) if people else rows
        verdicts = _score(self.model, self.familiarity, centred)
        if self.fallback:
            model, familiarity, balance = self.fallback
            shares = np.array([people[clip.subject].share for clip in clips])
            verdicts = balance.blend(verdicts, _score(model, familiarity, rows), shares)
        reasons = np.full(len(clips), "", object)
        if self.novelty and not force:
            for subject, own in by_subject(clips).items():
                person = people.get(subject)
                reasons[own] = self._reasons(described, own, (person and person.novelty) or self.novelty)
                # A reference of declined takes does no harm where every row is declined too.
                if person and person.fault and not all(reasons[own]):
                    raise person.fault
            reasons[verdicts.unknown & (reasons == "")] = UNKNOWN
        estimated = [[self.layout.markers[index] for index in missing] for missing in described.missing]
        return replace(
            self._prediction(clips, verdicts.scores, reasons.tolist(), people), estimated=estimated
        )

    def _prediction(
        self, clips: Sequence[Clip], scores: np.ndarray, reasons: list[str], people: Mapping[str, Person]
    ) -> Prediction:
        return Prediction(
            clips,
            self.model.classes_.tolist(),
            scores,
            temperature=self.model.calibrate(),
            reasons=reasons,
            references={subject: person.references for subject, person in people.items()},
            margins=self.model.margins_,
            recentred={subject: person.share for subject, person in people.items() if self.fallback},
        )


def _score(model: Model, familiarity: Familiarity | None, rows: Rows) -> Verdicts:
    return judge(
        model.predict_rows(rows), Sample.of(model, rows) if familiarity else None, familiarity, slice(None)
    )
