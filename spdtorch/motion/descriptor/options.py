"""The descriptors' constructor arguments. They need no torch, so a mistyped option is refused at once."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated

from spdtorch.motion import Cleaning
from spdtorch.runtime.options import Choice, Count, Flag, Number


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


@dataclass(eq=False, kw_only=True)
class ViewOptions:
    smoothing: Annotated[float, Number("the width of the smoothing, in seconds", zero=True, most=1)] = 0.05
    jitter: Annotated[float, Number("steps below this, in body sizes, are noise", zero=True)] = 0.005
    velocity_gain: Annotated[float, Number("the weight of velocity in the phases")] = 10.0
    floor_gain: Annotated[float, Number("the phases' noise floor, in units of descriptor.floor")] = 2.0
    unit_phases: Annotated[bool, Flag("scale the phases to unit length")] = True
    path_clock: Annotated[str, Choice("what spaces the path's moments", ("distance", "time"))] = "distance"
    whole_clip: Annotated[bool, Flag("add the whole clip's descriptor as a view")] = True
    blend_gaps: Annotated[bool, Flag("average frames across a long gap")] = False
    matrix_markers: Annotated[int | None, Count("the most markers in a matrix; null is all", least=2)] = 20
