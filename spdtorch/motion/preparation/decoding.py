"""Decoding each file once, in worker processes, and keeping the result on disk until it is needed."""

import shutil
import tempfile
import weakref
from collections import defaultdict
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import lru_cache, partial
from os import getpid
from pathlib import Path
from typing import NamedTuple

import numpy as np

from spdtorch.io import Clip, Dataset, Recording
from spdtorch.io.dataset import digest
from spdtorch.io.reading import blamed_on, decode
from spdtorch.io.workers import isolated, stop_idle
from spdtorch.motion.preparation.cleaning import Cleaning
from spdtorch.motion.preparation.survey import Survey, Surveyor
from spdtorch.runtime.cache import Cache, code_version, key
from spdtorch.runtime.cores import core_count
from spdtorch.runtime.errors import DataError, OptionError
from spdtorch.runtime.progress import progress

_BYTES_PER_WORKER = 2**23  # decoding less than this takes less time than starting a worker
_SPEEDS = {".c3d": 8, ".npy": 8, ".npz": 8}  # how many times faster these decode than text, byte for byte
# The code that each kind of cache entry depends on.
_RECORDING_CODE = ("spdtorch.io", __name__, "spdtorch.motion.preparation.survey", "numpy")
_SURVEY_CODE = (*_RECORDING_CODE, "spdtorch.motion", "scipy")


class _Pending(NamedTuple):
    """A clip that is not yet surveyed, with its number in the data set and its two cache keys."""

    number: int
    clip: Clip
    recording_key: str
    survey_key: str


def survey_clips(
    dataset: Dataset,
    cleaning: Cleaning | None = None,
    workers: int | None = None,
    cache: Cache | None = None,
    meanwhile: Callable[[], object] = lambda: None,
) -> list[Survey | str]:
    """Return each clip's survey, or why it cannot be read. Decoded files are left in ``cache``.

    ``meanwhile`` may be called, once the files have been handed to any workers.
    """
    return Decoder(dataset, cleaning or Cleaning(), cache).survey(workers, meanwhile=meanwhile)


class Decoder:
    """Loads a data set's recordings. Decoded files are kept in the cache, or else in a temporary folder."""

    def __init__(
        self, dataset: Dataset, cleaning: Cleaning, cache: Cache | None, add_torso: bool = True
    ) -> None:
        self.dataset, self._cleaning, self._cache = dataset, cleaning, cache
        self._add_torso = add_torso or not cleaning.include
        self._surveyor = Surveyor(cleaning, add_torso)
        self._sources: dict[int, str] = {}

    def survey(
        self, workers: int | None, keep: bool = False, meanwhile: Callable[[], object] = lambda: None
    ) -> list[Survey | str]:
        """Survey every clip. With ``keep``, files will not be decoded again even if there is no cache."""
        if workers is not None and workers < 0:
            raise OptionError(f"the number of workers cannot be {workers}: give 0 or more, or null")
        clips = self.dataset.clips
        if keep and self._cache is None and any(clip.path for clip in clips):
            folder = tempfile.mkdtemp(prefix="spdtorch-")
            weakref.finalize(self, _remove, folder, getpid())
            self._cache = Cache(folder, 2**50)
        results: dict[int, Survey | str] = {}
        files: dict[Path, list[_Pending]] = defaultdict(list)
        # These do not affect a survey.
        options = replace(self._cleaning, max_gap=0, lowpass=None, seconds=None)
        stamp = (
            key(code_version(*_SURVEY_CODE), options, self._add_torso)
            if any(clip.path for clip in clips) or (self.dataset.packed and self._cache)
            else ""
        )
        for index, clip in enumerate(progress(clips, "listing")):
            try:
                if clip.path is None and not (self.dataset.packed and self._cache):
                    results[index] = self._survey_here(index)
                    continue
                self._sources[index] = self.dataset.key(index)
                survey_key = key("survey", self._sources[index], stamp)
                if self._cache and (arrays := self._cache.get(survey_key)):
                    results[index] = self._surveyor.from_arrays(arrays)
                elif clip.path is None:
                    results[index] = survey = self._survey_here(index)
                    if self._cache:
                        self._cache.put(survey_key, survey.to_arrays())
                else:
                    files[clip.path].append(_Pending(index, clip, self._key(index), survey_key))
            except DataError as error:
                results[index] = str(error)
        if files:
            results |= self._survey_files(files, workers, meanwhile)
        return [results[index] for index in range(len(clips))]

    def _key(self, index: int) -> str:
        options = self._cleaning.rate, self._cleaning.names, self._cleaning.legacy
        return key("recording", code_version(*_RECORDING_CODE), self._sources[index], *options)

    def _survey_here(self, index: int) -> Survey:
        outline = self.dataset.outline(index)
        source = outline or self.dataset.load(index)
        with blamed_on(self.dataset.clips[index].name):
            if isinstance(source, Recording):
                return self._surveyor.recording(source)
            return self._surveyor.outline(source)

    def _survey_files(
        self, files: dict[Path, list[_Pending]], workers: int | None, meanwhile: Callable[[], object]
    ) -> dict[int, Survey | str]:
        sizes = {path: _size(path) for path in files}
        if workers is None:
            work_bytes = sum(size // _SPEEDS.get(path.suffix.lower(), 1) for path, size in sizes.items())
            workers = min(core_count(), work_bytes // _BYTES_PER_WORKER)
        workers = min(workers, len(files))

        def run(path: Path) -> dict[int, dict[str, np.ndarray] | str]:
            work = partial(_survey_file, path, files[path], self._surveyor, self._cache)
            try:
                return isolated(sizes[path], work) if workers > 1 else work()
            except DataError as error:
                return {pending.number: f"{pending.clip.name}: {error}" for pending in files[path]}

        results: dict[int, Survey | str] = {}
        threads = ThreadPoolExecutor(max(workers, 1))
        try:
            pending = (threads.map if workers > 1 else map)(run, files)
            meanwhile()
            for done in progress(pending, "reading", len(files)):
                for index, result in done.items():
                    results[index] = result if isinstance(result, str) else self._surveyor.from_arrays(result)
        finally:
            threads.shutdown(cancel_futures=True)
            if workers > 1:
                stop_idle()
        return results

    def key(self, index: int) -> str:
        """Return the key of the clip's source, as it was when surveyed."""
        return self._sources.get(index) or self.dataset.key(index)

    def load(self, index: int) -> Recording:
        """Return a clip's recording."""
        clip = self.dataset.clips[index]
        if clip.path is None:
            return self._surveyor.described(self.dataset.load(index))
        if self._cache and (arrays := self._cache.get(self._key(index))):
            return _from_arrays(arrays)
        if self.dataset.key(index) != self._sources[index]:
            raise DataError(f"{clip.name}: it changed during the run; run again")
        with blamed_on(clip.name):
            recording = clip.cut(self._surveyor.described(decode(clip.path, self._cleaning.legacy)))
        if self._cache:
            self._cache.put(self._key(index), _to_arrays(recording))
        return recording


def _size(path: Path) -> int:
    try:
        return path.stat().st_size
    except OSError:  # reading it will say why
        return 0


def _remove(folder: str, owner: int) -> None:
    if getpid() == owner:
        shutil.rmtree(folder, ignore_errors=True)


def _survey_file(
    path: Path, clips: list[_Pending], surveyor: Surveyor, cache: Cache | None
) -> dict[int, dict[str, np.ndarray] | str]:
    """Decode a file at most once, and survey and store each of its clips."""
    decoded = lru_cache(lambda: surveyor.described(decode(path, surveyor.legacy)))
    results: dict[int, dict[str, np.ndarray] | str] = {}

    @lru_cache
    def whole(person: str) -> Survey | None:
        try:
            return surveyor.recording(Clip(path.name, person=person).own(decoded()))
        except DataError:  # as when a second person comes in after the clip
            return None

    for index, clip, recording_key, survey_key in clips:
        try:
            with blamed_on(clip.name):
                if cache and (stored := cache.get(recording_key)):
                    recording = _from_arrays(stored)
                else:
                    recording = clip.cut(decoded())
                    if cache:
                        cache.put(recording_key, _to_arrays(recording))
                # Beside a cut, a fast movement can look like a glitch. The frames beyond show that it is none.
                within, is_cut = None, (clip.start, clip.end) != (None, None)
                if surveyor.repairs_takes and is_cut and (uncut := whole(clip.person)):
                    within = uncut, clip.span(decoded()).start
                survey = replace(surveyor.recording(recording, within), digest=digest(recording))
            results[index] = arrays = survey.to_arrays()
            if cache:
                cache.put(survey_key, arrays)
        except DataError as error:
            results[index] = str(error)
    return results


def _to_arrays(recording: Recording) -> dict[str, np.ndarray]:
    # Values from C3D are exactly float32, so they can be stored in half the space.
    single = recording.positions.astype(np.float32, copy=False)
    exact = single is recording.positions or ((single == recording.positions) | np.isnan(single)).all()
    return {
        "positions": single if exact else recording.positions,
        "texts": np.array([recording.units or "", recording.positions.dtype.str, *recording.markers]),
        "rate": np.array(recording.rate),
        "clock_start": np.array(recording.clock_start),
        "parents": np.array(recording.parents or (), int),
    }


def _from_arrays(arrays: dict[str, np.ndarray]) -> Recording:
    units, dtype, *markers = arrays["texts"].tolist()
    parents = tuple(arrays["parents"].tolist()) or None
    positions = arrays["positions"].astype(dtype, copy=False)
    rate, clock_start = float(arrays["rate"]), float(arrays["clock_start"])
    return Recording(positions, tuple(markers), rate, units, parents, clock_start)
