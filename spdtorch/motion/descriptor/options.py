"""The descriptors' constructor arguments. They need no torch, so a mistyped option is refused at once."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated

from spdtorch.motion import Cleaning
from spdtorch.runtime.options import Choice, Flag, Number


@dataclass(eq=False)
class DescriptorOptions:
    frame: Annotated[str, Choice("the body frame", ("first", "follow", "lab"))] = "first"
    axes: Annotated[str, Choice("its axes", ("anatomical", "pca"))] = "anatomical"
    scale: Annotated[bool, Flag("divide by body size")] = True
    step: Annotated[float | None, Number("velocity is per this many seconds; null is per frame")] = 1 / 30
    floor: Annotated[float, Number("the noise floor, in body sizes", zero=True)] = 0.03
    ridge: Annotated[float, Number("a ridge, as a fraction of the mean eigenvalue", zero=True)] = 0.0
    dtype: Annotated[str, Choice("the precision", ("float64", "float32"))] = "float64"
    markers: Sequence[str] | None = None
    rate: float | None = None
    cleaning: Cleaning | None = None
