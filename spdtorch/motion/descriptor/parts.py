"""Parts of clips, presented as clips of their own."""

from collections.abc import Sequence
from typing import Self

import numpy as np

from spdtorch.motion.descriptor.kinematics import Clips
from spdtorch.motion.mend.stillness import moving_span


class Parts:
    """Each of ``spans`` is a clip's index, and the start and stop of some of its frames."""

    def __init__(self, clips: Clips, spans: Sequence[tuple[int, int, int]]) -> None:
        self._whole, self._spans, self.layout = clips, spans, clips.layout
        index, starts, stops = np.reshape(spans, (-1, 3)).T
        self.clips, self.rates = [clips.clips[i] for i in index], clips.rates[index]
        self.lengths = stops - starts

    @classmethod
    def moving(cls, clips: Clips) -> Self:
        """Return the clips without their still ends."""
        return cls(clips, [(i, *moving_span(clips.frames(i), rate)) for i, rate in enumerate(clips.rates)])

    def frames(self, index: int) -> np.ndarray:
        clip, start, stop = self._spans[index]
        return self._whole.frames(clip)[start:stop]

    def breaks(self, index: int) -> np.ndarray:
        clip, start, stop = self._spans[index]
        breaks = self._whole.breaks(clip)
        return breaks[(start < breaks) & (breaks < stop)] - start

    def key(self, index: int) -> str:
        clip, start, stop = self._spans[index]
        return f"{self._whole.key(clip)}[{start}:{stop}]"
