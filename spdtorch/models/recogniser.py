"""A trained model with all that it needs to label new recordings, and its file."""

import json
import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass
from importlib.metadata import version
from typing import Any, Self
from zipfile import BadZipFile

import numpy as np
import torch
from sklearn.base import clone

from spdtorch.io import Clip
from spdtorch.io.archive import Archive, damage_refused
from spdtorch.io.listing import Source, as_dataset
from spdtorch.io.reading import blamed_on
from spdtorch.io.tables import write_table
from spdtorch.models.base import Model, find_model, targets
from spdtorch.models.migrations import FORMAT, upgrade
from spdtorch.models.windows import Windows
from spdtorch.motion import Cleaning, Layout, Prepared, prepare
from spdtorch.motion.descriptor import Descriptor
from spdtorch.motion.storage.store import Store
from spdtorch.runtime.cache import Cache
from spdtorch.runtime.errors import DataError, OptionError
from spdtorch.runtime.files import atomic_write


def _read(archive: Archive, name: str) -> np.ndarray:
    with archive.array(name) as (file, header):
        return header.read(file).copy()


@dataclass(frozen=True)
class Prediction:
    """One row for each clip, or for each window with its ``times``: ``(rows, 2)`` seconds into the clip."""

    clips: Sequence[Clip]
    labels: list[str]
    scores: np.ndarray
    times: np.ndarray | None = None

    @property
    def predicted(self) -> list[str]:
        return [self.labels[best] for best in self.scores.argmax(1)]

    def table(self) -> tuple[list[str], list[list[str | float]]]:
        """Return the header and rows: the clip, any times, the predicted label and each label's score."""
        timed = self.times is not None
        spans = [[]] * len(self.clips) if self.times is None else self.times.round(6).tolist()
        header = [
            "clip",
            *["start", "end"] * timed,
            "predicted",
            *(f"score_{label}" for label in self.labels),
        ]
        columns = zip(self.clips, spans, self.predicted, self.scores.tolist(), strict=True)
        return header, [[clip.name, *span, label, *scores] for clip, span, label, scores in columns]

    def write(self, path: str | os.PathLike[str]) -> None:
        """Write the table as CSV."""
        write_table(path, *self.table())


@dataclass(frozen=True)
class Recogniser:
    """A fitted model, with the markers, cleaning and descriptor that it was trained on.

    >>> from spdtorch.models import Prototype
    >>> from spdtorch.synthetic import Walkers
    >>> path = getfixture("tmp_path") / "model.npz"
    >>> Recogniser.fit(prepare(Walkers(10)), Descriptor(), Prototype()).save(path)
    >>> Recogniser.load(path).predict(Walkers(2, seed=1)).scores.shape
    (2, 5)
    """

    model: Model
    descriptor: Descriptor
    layout: Layout
    cleaning: Cleaning
    synthetic: bool = False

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
    ) -> Self:
        """Train a copy of ``model`` on all the clips."""
        model = clone(model.seeded(seed))
        model.check()
        labels, subjects = targets(prepared)
        model.fit_rows(Store(prepared, descriptor, device, cache).rows(model), labels, subjects)
        return cls(model, descriptor, prepared.layout, prepared.cleaning, prepared.synthetic)

    def predict(
        self,
        data: Source | Prepared,
        window: float | None = None,
        hop: float | None = None,
        *,
        device: str | torch.device = "auto",
        cache: Cache | None = None,
    ) -> Prediction:
        """Label each clip, or each ``window`` of seconds, ``hop`` apart (half a window unless given).

        ``data`` is a path, recordings, files or a ``Dataset``, or was prepared with ``layout=self.layout``.
        """
        if not isinstance(data, Prepared):
            data = prepare(as_dataset(data), self.cleaning, self.layout, cache=cache)
        if data.layout != self.layout:
            raise DataError("the clips were prepared with other markers than the model's: pass its layout")
        if window is None and hop is not None:
            raise OptionError("hop is the time between windows: give a window too")
        windows = None if window is None else Windows(data, window, hop)
        # Windows are seldom asked for twice, and would crowd whole clips out of the cache.
        store = Store(windows or data, self.descriptor, device, None if windows else cache)
        scores = self.model.predict_rows(store.rows(self.model, training=False))
        times = np.array(windows.times) if windows else None
        return Prediction(store.clips.clips, self.model.classes_.tolist(), scores, times)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write one ``.npz`` of numbers and JSON, without pickles."""
        used, restored = (self.model.describer(d) for d in (self.descriptor, Descriptor()))
        if type(used) is not type(restored):
            raise OptionError(
                f"a saved file cannot name {type(used).__name__}: return it from the model's describer"
            )
        about = {
            "format": FORMAT,
            "spdtorch": version("spdtorch"),
            "model": self.model.name,
            "arguments": self.model.get_params(),
            "labels": self.model.classes_.tolist(),
            "width": self.model.width_,
            "descriptor": self.descriptor.settings,
            "layout": self.layout.to_json(),
            "cleaning": asdict(self.cleaning),
            "synthetic": self.synthetic,
        }
        state = {f"state.{name}": value.numpy(force=True) for name, value in self.model.state_.items()}
        text = json.dumps(about, default=lambda value: np.asarray(value).tolist())
        with atomic_write(path) as partial, partial.open("wb") as file:
            np.savez(file, allow_pickle=False, recogniser=np.array(text), **state)

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        """Read a file that ``save`` wrote, in this release or an earlier one."""
        with blamed_on(str(path)), damage_refused():
            arrays = {}
            with suppress(BadZipFile), Archive(path) as archive:
                names = [member.removesuffix(".npy") for member in archive.namelist()]
                arrays = {
                    name.removeprefix("state."): _read(archive, name)
                    for name in names
                    if "recogniser" in names
                }
            if not arrays:
                raise DataError("it is not a model, or is damaged: make one with `spdtorch fit`")
            try:
                return cls._restore(json.loads(arrays.pop("recogniser").item()), arrays)
            except KeyError as error:
                raise DataError(f"it is damaged, and lacks {error}: fit the model again") from None
            except OptionError as error:
                raise DataError(str(error)) from None

    @classmethod
    def _restore(cls, about: dict[str, Any], state: dict[str, np.ndarray]) -> Self:
        if about["format"] > FORMAT:
            raise DataError(f"it was saved by spdtorch {about['spdtorch']}: upgrade to that release")
        about = upgrade(about)
        model = find_model(about["model"])(**about["arguments"])
        model.state_ = {name: torch.from_numpy(values) for name, values in state.items()}
        model.classes_, model.width_ = np.array(about["labels"]), about["width"]
        layout, cleaning = Layout.from_json(about["layout"]), Cleaning(**about["cleaning"])
        return cls(model, Descriptor(**about["descriptor"]), layout, cleaning, about["synthetic"])
