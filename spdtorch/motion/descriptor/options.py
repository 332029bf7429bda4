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
    step: Annotated[
        float | None, Number("velocity is per this many seconds; null is per frame", most=1e6)
    ] = 1 / 30
    floor: Annotated[float, Number("the noise floor, in body sizes", zero=True, most=1e6)] = 0.03
    ridge: Annotated[float, Number("a ridge, as a fraction of the mean eigenvalue", zero=True, most=1e6)] = (
        0.0
    )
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
    jitter: Annotated[float, Number("steps below this, in body sizes, are noise", zero=True, most=1e6)] = (
        0.005
    )
    velocity_gain: Annotated[float, Number("the weight of velocity in the phases", most=1e6)] = 10.0
    floor_gain: Annotated[
        float, Number("the phases' noise floor, in units of descriptor.floor", most=1e6)
    ] = 2.0
    matrix_markers: Annotated[int | None, Count("the most markers in a matrix; null is all", least=2)] = 20
    edition = Edition()  # no argument, so a clone is of today's
