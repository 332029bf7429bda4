"""Step 1 of the descriptor: every clip as gap-free frames of the same markers."""

import hashlib
from collections.abc import Iterable
from copy import copy
from dataclasses import replace
from functools import cached_property

import numpy as np

from spdtorch.io import Dataset
from spdtorch.motion.body.layout import Layout
from spdtorch.motion.body.skeleton import BONES
from spdtorch.motion.preparation.bodies import one_person_each
from spdtorch.motion.preparation.cleaning import Cleaning
from spdtorch.motion.preparation.decoding import Decoder
from spdtorch.motion.preparation.leaks import check_subjects, find_copies
from spdtorch.motion.preparation.plan import Plan, Repair
from spdtorch.motion.preparation.planner import Planner
from spdtorch.runtime.cache import Cache, key
from spdtorch.runtime.errors import DataError
from spdtorch.runtime.wording import listed


def prepare(
    dataset: Dataset,
    cleaning: Cleaning | None = None,
    layout: Layout | None = None,
    workers: int | None = None,
    cache: Cache | None = None,
    skip_bad: bool = False,
    need_torso: bool = True,
    keep_copies: bool = False,
) -> "Prepared":
    """Survey a data set, choose its markers (unless ``layout`` fixes them), and plan each clip's frames.

    Files are decoded by up to ``workers`` processes: by default as many as pay, one a core at most. A
    ``DataError`` lists every clip that cannot be used, unless ``skip_bad`` leaves those out.

    A labelled clip that repeats another is a bad clip. Describing and labelling come to no harm by it, so it is
    kept with ``keep_copies`` or a ``layout``, and only training then refuses it.
    """
    cleaning, keep_copies = cleaning or Cleaning(), keep_copies or layout is not None
    dataset = one_person_each(dataset, cleaning)
    decoder = Decoder(dataset, cleaning, cache, add_torso=bool(layout.undescribed) if layout else need_torso)
    planner = Planner(dataset, decoder.survey(workers, keep=True), cleaning)
    if not keep_copies:
        planner.refuse_copies()
    layout = planner.plan(layout, need_torso)
    if not planner.plans or (planner.faults and not skip_bad):
        faults = [planner.faults[index] for index in sorted(planner.faults)]
        if len(dataset) < 2:
            raise DataError("".join(faults) or "the data set has no clips")
        cure = "; mend them, or set data.skip_bad=true to go on without them" if planner.plans else ""
        raise DataError(
            "\n  ".join([f"{len(faults)} of {len(dataset)} clips cannot be used{cure}:", *faults])
        )
    return Prepared(decoder, cleaning, layout, planner, keep_copies)


class Prepared:
    """The usable clips of a data set. Frames are made on demand, from any thread, and are not kept.

    ``notes`` says what was done to the data, and ``skipped`` why each bad clip was left out.
    """

    def __init__(
        self, decoder: Decoder, cleaning: Cleaning, layout: Layout, planner: Planner, may_repeat: bool
    ) -> None:
        dataset, self._may_repeat = decoder.dataset, may_repeat
        self._decoder, self._plans = decoder, list(planner.plans.values())
        self.cleaning, self.layout, self.synthetic = cleaning, layout, dataset.synthetic
        self.clips = tuple(dataset.clips[plan.source] for plan in self._plans)
        self.lengths = np.array([plan.length for plan in self._plans], np.int64)
        self.rates = np.array([plan.survey.rate for plan in self._plans])
        self.skipped = {
            (name := dataset.clips[index].name): fault.removeprefix(f"{name}: ")
            for index, fault in sorted(planner.faults.items())
        }
        self.notes = planner.notes
        if self.skipped:
            self.notes.append(f"Skipped {len(self.skipped)} bad clip(s): {listed(list(self.skipped))}.")

    def __len__(self) -> int:
        return len(self.clips)

    def subset(self, indices: Iterable[int]) -> "Prepared":
        """Return the clips at ``indices``, with the same layout, notes and keys."""
        part, index = copy(self), list(indices)
        vars(part).pop("fingerprint", None)
        part._plans, part.clips = [self._plans[i] for i in index], tuple(self.clips[i] for i in index)
        part.lengths, part.rates = self.lengths[index], self.rates[index]
        return part

    def untrimmed(self) -> "Prepared":
        """Return the clips with their still ends, and whatever ``data.seconds`` cut off."""
        whole = copy(self)
        vars(whole).pop("_settings", None)
        whole.cleaning = replace(self.cleaning, trim=False, seconds=None)
        whole._plans = [plan.whole() for plan in self._plans]
        whole.lengths = np.array([plan.length for plan in whole._plans], np.int64)
        return whole

    def check_leaks(self) -> None:
        """Raise ``DataError`` if one clip, or one person under two names, could be both trained and tested on."""
        check_subjects(self.clips)
        dataset = self._decoder.dataset
        surveys = {plan.source: plan.survey for plan in self._plans} if self._may_repeat else {}
        if copies := find_copies(dataset, surveys):
            raise DataError(
                f"training needs each clip once, and {listed([dataset.clips[i].name for i in copies])} repeat(s) "
                "an earlier one: prepare the clips with skip_bad=True, and without layout or keep_copies"
            )

    def plan(self, index: int) -> Plan:
        """Return how a clip's recording becomes its frames."""
        return self._plans[index]

    def frames(self, index: int) -> np.ndarray:
        """Return a clip's (frames, markers, 3) positions, its stretches end to end. Do not write to them."""
        return self.convert(index, self.mended(index))

    def mended(self, index: int) -> np.ndarray:
        """Like ``frames``, but still in the recording's own markers and units."""
        plan = self._plans[index]
        return plan.mend(self._decoder.load(plan.source).positions, self.cleaning.lowpass)

    def convert(self, index: int, frames: np.ndarray) -> np.ndarray:
        """Take some or all of a clip's ``mended`` frames to the layout's joints and units."""
        return self._plans[index].convert(frames)

    def breaks(self, index: int) -> np.ndarray:
        """Return the rows of ``frames`` that follow a long gap, and so have no velocity."""
        return self._plans[index].breaks()

    def times(self, index: int) -> np.ndarray:
        """Return the time of each row of ``frames``, in seconds from the clip's first frame."""
        plan = self._plans[index]
        return (plan.rows() + plan.survey.first) / plan.survey.rate

    def filled(self, index: int) -> np.ndarray:
        """Return (frames, markers) flags of the samples that are interpolated."""
        plan = self._plans[index]
        return plan.flags(plan.fills)

    def repairs(self, index: int) -> list[Repair]:
        """Return the spikes and swaps that were treated as gaps: each one's marker, start and end."""
        return self._plans[index].named_repairs()

    def repaired(self, index: int) -> np.ndarray:
        """Return (frames, markers) flags of the interpolated samples that replace a spike or a swap."""
        plan = self._plans[index]
        return plan.flags(plan.repairs)

    def links(self, index: int) -> tuple[tuple[int, int], ...]:
        """Return a skeleton's bones as (parent, child) columns of ``frames``; markers have none."""
        plan = self._plans[index]
        if plan.rig:
            at = {joint: column for column, joint in enumerate(self.layout.markers)}
            return tuple(
                (at[parent], at[joint]) for joint, (parent, _) in BONES.items() if {joint, parent} <= set(at)
            )
        parents = self._decoder.load(plan.source).parents
        if parents is None:
            return ()
        kept = {plan.survey.person.columns[marker][0]: column for column, marker in enumerate(plan.indices)}
        links = []
        for joint, column in kept.items():
            while (joint := parents[joint]) >= 0 and joint not in kept:
                pass
            if joint >= 0:
                links.append((kept[joint], column))
        return tuple(links)

    @cached_property
    def _settings(self) -> str:
        return repr((self.layout, self.cleaning))

    def key(self, index: int) -> str:
        """Return a digest that changes whenever the clip's frames or layout may."""
        plan = self._plans[index]
        return key(self._decoder.key(plan.source), self._settings, plan.estimate)

    @cached_property
    def fingerprint(self) -> str:
        """A digest of the clips' content, subjects and labels, the same wherever their files are."""
        sources = (plan.survey.digest or self._decoder.key(plan.source) for plan in self._plans)
        rows = [
            (source, clip.subject, clip.label, *clip.votes, *clip.ratings.items())
            for source, clip in zip(sources, self.clips, strict=True)
        ]
        return hashlib.sha256(ascii(rows).encode()).hexdigest()
