"""A trained model with all that it needs to label new recordings."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch

from spdtorch.estimators.base import Model
from spdtorch.io.listing import Source, as_dataset
from spdtorch.motion import Prepared, prepare
from spdtorch.motion.descriptor import Descriptor
from spdtorch.motion.preparation.live import LiveTake
from spdtorch.recognition.labeller import Labeller, Person
from spdtorch.recognition.model_file import load, save
from spdtorch.recognition.people import Centring, by_subject
from spdtorch.recognition.prediction import Prediction
from spdtorch.recognition.timelines.events import Event, Timeline
from spdtorch.recognition.timelines.scanning import Label, Search, scan
from spdtorch.recognition.timelines.stream import Stream, event_stream, window_stream
from spdtorch.recognition.timelines.windows import Grid, Windows, whole_takes
from spdtorch.recognition.training import train
from spdtorch.runtime.cache import Cache
from spdtorch.runtime.devices import resolve_device
from spdtorch.runtime.errors import DataError, OptionError


@dataclass(frozen=True)
class Recogniser(Labeller):
    """A fitted model, with the markers, cleaning and descriptor that it was trained on.

    >>> from spdtorch.models import Prototype
    >>> from spdtorch.synthetic import Walkers
    >>> path = getfixture("tmp_path") / "model.npz"
    >>> Recogniser.fit(prepare(Walkers(10)), Descriptor(), Prototype()).save(path)
    >>> Recogniser.load(path).predict(Walkers(2, seed=1)).scores.shape
    (2, 5)
    """

    @classmethod
    def fit(
        cls,
        prepared: Prepared,
        descriptor: Descriptor,
        model: Model,
        *,
        device: str | torch.device = "auto",
        cache: Cache | None = None,
        seed: int = 0,
        recentre: bool = False,
        baseline: str | None = None,
    ) -> Self:
        """Train a copy of ``model`` on all the clips.

        With ``recentre`` it learns how a clip differs from its subject's mean. With ``baseline`` it learns how a
        clip differs from its subject's clips of that label, and tells the other labels apart.
        """
        saved = train(prepared, descriptor, model.seeded(seed), Centring(recentre, baseline), device, cache)
        return cls(**vars(saved))

    def predict(
        self,
        data: Source | Prepared,
        window: float | None = None,
        hop: float | None = None,
        *,
        force: bool = False,
        reference: Source | Prepared | None = None,
        device: str | torch.device = "auto",
        cache: Cache | None = None,
    ) -> Prediction:
        """Label each clip, or each ``window`` of seconds, ``hop`` apart (half a window unless given).

        ``data`` is a path, recordings, files or a ``Dataset``, or was prepared with ``layout=self.layout``.
        A take that is unlike the training clips gets no label, unless ``force`` is set.

        A model that calibrates to the person finds each subject's reference clips in ``data``, or in
        ``reference`` if given. Takes of one person then need no subject, and baseline takes no label.
        """
        if window is not None:
            grid = Grid.of(window, hop)
            takes, label = self._recorded(data, grid, force, reference, device, cache)
            return scan(takes, grid, label)[1]
        if hop is not None:
            raise OptionError("hop is the time between windows: give a window too")
        takes, people = self._prepare(data, force, cache), {}
        references = self._references(takes, reference, force)
        described = self._describe(takes.subset(self.centring.scored(takes.clips)), device, cache)
        if references is not None:
            are_the_same = self.centring.recentre and reference is None
            source = described if are_the_same else self._describe(references, device, cache)
            people = self._meet(list(by_subject(described.clips)), source, apart=reference is not None)
        return self._label(described, people, force)

    def find_events(
        self,
        data: Source | Prepared,
        window: float | None = None,
        hop: float | None = None,
        *,
        force: bool = False,
        reference: Source | Prepared | None = None,
        device: str | torch.device = "auto",
        cache: Cache | None = None,
    ) -> list[Timeline]:
        """Return each take's timeline of events. The arguments are those of ``predict``.

        A model from ``fit_events`` has its own windows. A model of clips finds segments by smoothing windows,
        which are as long as its usual training clip unless given.
        """
        search = Search(self, window, hop)
        return search.timelines(*self._recorded(data, search.grid, force, reference, device, cache))

    def stream(
        self,
        markers: Sequence[str],
        rate: float,
        window: float,
        hop: float | None = None,
        *,
        units: str | None = None,
        force: bool = False,
        reference: Source | Prepared | None = None,
        device: str | torch.device = "cpu",
    ) -> Stream[Prediction]:
        """Return a ``Stream``, which gives the windows of ``predict`` while the frames are still coming.

        The frames have these ``markers``, at ``rate`` a second. Without ``units``, the body's size tells them.
        A model that calibrates to the person needs that person's ``reference`` takes.
        """
        grid, take = Grid.of(window, hop), LiveTake(markers, rate, units, self.cleaning, self.layout)
        people = self._live_person(grid, force, reference, device)
        nothing = self._prediction([], np.empty((0, len(self.model.classes_))), [], people)
        return window_stream(take, grid, self._labeller(people, force, device), nothing)

    def stream_events(
        self,
        markers: Sequence[str],
        rate: float,
        window: float | None = None,
        hop: float | None = None,
        *,
        units: str | None = None,
        force: bool = False,
        reference: Source | Prepared | None = None,
        device: str | torch.device = "cpu",
    ) -> Stream[list[Event]]:
        """Like ``stream``, for the events of ``find_events``."""
        search, take = Search(self, window, hop), LiveTake(markers, rate, units, self.cleaning, self.layout)
        people = self._live_person(search.grid, force, reference, device)
        return event_stream(take, search, self._labeller(people, force, device))

    def _recorded(
        self,
        data: Source | Prepared,
        grid: Grid,
        force: bool,
        reference: Source | Prepared | None,
        device: str | torch.device,
        cache: Cache | None,
    ) -> tuple[Prepared, Label]:
        """Return the takes to cut into windows, and what labels those."""
        if not isinstance(data, Prepared):
            clips = as_dataset(data)
            data = whole_takes(clips)
            if self.centring and reference is None and data is not clips:
                reference = clips
        takes, people = self._prepare(data, force, cache), {}
        scored = takes.subset(self.centring.scored(takes.clips))
        if (references := self._references(takes, reference, force)) is not None:
            source = self._describe(Windows.of(references, grid), device, None)
            people = self._meet(list(by_subject(scored.clips)), source, apart=reference is not None)
        return scored, self._labeller(people, force, device)

    def _live_person(
        self, grid: Grid, force: bool, reference: Source | Prepared | None, device: str | torch.device
    ) -> dict[str, Person]:
        if reference is None:
            if self.centring:
                takes = f"{self.centring.baseline} take" if self.centring.baseline else "earlier takes"
                raise OptionError(f"the model calibrates to the person: give their {takes} as reference=")
            return {}
        source = self._describe(Windows.of(self._given(reference, force), grid), device, None)
        people = self._meet([""], source, apart=True)
        if (fault := people[""].fault) and not force:
            raise fault
        return people

    def _labeller(self, people: Mapping[str, Person], force: bool, device: str | torch.device) -> Label:
        place = resolve_device(device)
        # Windows are seldom asked for twice, and would crowd whole clips out of the cache.
        return lambda windows: self._label(self._describe(windows, place, None), people, force)

    def refuses_collapsed_torsos(self, force: bool) -> bool:
        """Whether a take whose torso gives no body frame is an error. Where it can be, it is declined instead."""
        declines = self.novelty is not None and self.novelty.needs_torso and not force
        return self.descriptor.needs_torso and not declines

    def _prepare(self, data: Source | Prepared, force: bool, cache: Cache | None = None) -> Prepared:
        if not isinstance(data, Prepared):
            need_torso = self.refuses_collapsed_torsos(force)
            data = prepare(as_dataset(data), self.cleaning, self.layout, cache=cache, need_torso=need_torso)
        if data.layout != self.layout:
            raise DataError("the clips were prepared with other markers than the model's: pass its layout")
        return data

    def _references(
        self, takes: Prepared, reference: Source | Prepared | None, force: bool
    ) -> Prepared | None:
        """Return the references of the people in ``takes``, or None if the model needs none."""
        if reference is not None:
            return self._given(reference, force)
        if not self.centring:
            return None
        self.centring.check_people(takes.clips, bool(self.fallback))
        return takes.subset(np.flatnonzero(self.centring.is_reference(takes.clips)))

    def _given(self, reference: Source | Prepared, force: bool) -> Prepared:
        """Return the takes that were given as the reference, but for those labelled as other than the baseline."""
        if not self.centring:
            raise OptionError("the model takes no reference: fit it with recentre=true or baseline=LABEL")
        takes = self._prepare(reference, force)
        usable = self.centring.is_reference(takes.clips) | [not clip.label for clip in takes.clips]
        if not usable.any():
            raise self.centring.too_few(list(by_subject(takes.clips)), " in the reference")
        return takes.subset(np.flatnonzero(usable))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write one ``.npz`` of numbers and JSON, without pickles."""
        save(path, self)

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        """Read a file that ``save`` wrote, in this release or an earlier one, and check it whole."""
        return cls(**vars(load(path)))
