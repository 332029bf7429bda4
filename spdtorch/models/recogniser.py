"""A trained model with all that it needs to label new recordings."""

import os
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch
from sklearn.base import clone

from spdtorch.io.listing import Source, as_dataset
from spdtorch.models.base import Model, targets
from spdtorch.models.model_file import Saved, load, save
from spdtorch.models.novelty import Novelty, Profiles
from spdtorch.models.prediction import Prediction
from spdtorch.models.windows import Windows
from spdtorch.motion import Cleaning, Layout, Prepared, prepare
from spdtorch.motion.descriptor import Descriptor
from spdtorch.motion.descriptor.kinematics import Clips
from spdtorch.motion.storage.store import Store
from spdtorch.runtime.cache import Cache
from spdtorch.runtime.errors import DataError, OptionError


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
    novelty: Novelty | None = None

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
        model.calibrate()
        novelty = Novelty.fit(prepared, subjects)
        return cls(model, descriptor, prepared.layout, prepared.cleaning, prepared.synthetic, novelty)

    def predict(
        self,
        data: Source | Prepared,
        window: float | None = None,
        hop: float | None = None,
        *,
        force: bool = False,
        device: str | torch.device = "auto",
        cache: Cache | None = None,
    ) -> Prediction:
        """Label each clip, or each ``window`` of seconds, ``hop`` apart (half a window unless given).

        ``data`` is a path, recordings, files or a ``Dataset``, or was prepared with ``layout=self.layout``.
        A take that is unlike the training clips gets no label, unless ``force`` is set.
        """
        if not isinstance(data, Prepared):
            need_torso = self.refuses_collapsed_torsos(force)
            data = prepare(as_dataset(data), self.cleaning, self.layout, cache=cache, need_torso=need_torso)
        if data.layout != self.layout:
            raise DataError("the clips were prepared with other markers than the model's: pass its layout")
        if window is None and hop is not None:
            raise OptionError("hop is the time between windows: give a window too")
        if window is None:
            return self.label(data, force=force, device=device, cache=cache)
        # Windows are seldom asked for twice, and would crowd whole clips out of the cache.
        windows = Windows(data, window, hop)
        return replace(self.label(windows, force=force, device=device), times=np.array(windows.times))

    def refuses_collapsed_torsos(self, force: bool) -> bool:
        """Whether a take whose torso gives no body frame is an error. Where it can be, it is declined instead."""
        declines = self.novelty is not None and self.novelty.needs_torso and not force
        return self.descriptor.needs_torso and not declines

    def label(
        self,
        clips: Clips,
        *,
        force: bool = False,
        device: str | torch.device = "auto",
        cache: Cache | None = None,
    ) -> Prediction:
        """Label clips or windows that are already clean, and have this layout."""
        labels, temperature = self.model.classes_.tolist(), self.model.calibrate()
        reasons = self.novelty.reasons(Profiles.of(clips)).tolist() if self.novelty and not force else []
        store = Store(clips, self.descriptor, device, cache)
        scores = self.model.predict_rows(store.rows(self.model, training=False))
        return Prediction(clips.clips, labels, scores, temperature=temperature, reasons=reasons)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write one ``.npz`` of numbers and JSON, without pickles."""
        save(path, Saved(**vars(self)))

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        """Read a file that ``save`` wrote, in this release or an earlier one, and check it whole."""
        return cls(*load(path))
