"""The descriptors' constructor arguments. They need no torch, so a mistyped option is refused at once."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Annotated

from spdtorch.motion import Cleaning
from spdtorch.runtime.options import Choice, Count, Flag, Number

_size = partial(Number, most=1e6)  # squares and products of such numbers stay finite


@dataclass(eq=False)
class DescriptorOptions:
    frame: Annotated[str, Choice("the body frame", ("first", "follow", "lab"))] = "first"
    axes: Annotated[str, Choice("its axes", ("anatomical", "pca"))] = "anatomical"
    scale: Annotated[bool, Flag("divide by body size")] = True
    step: Annotated[float | None, _size("velocity is per this many seconds; null is per frame")] = 1 / 30
    floor: Annotated[float, _size("the noise floor, in body sizes", zero=True)] = 0.03
    ridge: Annotated[float, _size("a ridge, as a fraction of the mean eigenvalue", zero=True)] = 0.0
    dtype: Annotated[str, Choice("the precision", ("float64", "float32"))] = "float64"
    markers: Sequence[str] | None = None
    rate: float | None = None
    cleaning: Cleaning | None = None


@dataclass(frozen=True)
class Edition:
    """How the views are made, where releases differ. Only a model that is loaded from a file has another."""

    unit_phases: bool = True  # scale the phases to unit length
    path_by_distance: bool = True  # space the path's moments by the distance moved, not by time
    whole_clip: bool = True  # the whole clip's descriptor is a view
    paired_markers: bool = True  # the matrices take their markers in left and right pairs
    blend_gaps: bool = False  # an averaged frame may span a long gap


@dataclass(eq=False, kw_only=True)
class ViewOptions:
    smoothing: Annotated[float, Number("the width of the smoothing, in seconds", zero=True, most=1)] = 0.05
    jitter: Annotated[float, _size("steps below this, in body sizes, are noise", zero=True)] = 0.005
    velocity_gain: Annotated[float, _size("the weight of velocity in the phases")] = 10.0
    floor_gain: Annotated[float, _size("the phases' noise floor, in units of descriptor.floor")] = 2.0
    matrix_markers: Annotated[int | None, Count("the most markers in a matrix; null is all", least=2)] = 20
    edition = Edition()  # no argument, so a clone is of today's
