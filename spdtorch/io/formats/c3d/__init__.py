"""C3D, as specified at c3d.org. The samples are taken straight from the file's bytes."""

import math
from pathlib import Path

import numpy as np

from spdtorch.io.formats.c3d.encoding import CURE, as_floats, byte_order
from spdtorch.io.formats.c3d.layout import Header, Layout, find_layout, first_frame, read_header
from spdtorch.io.formats.c3d.parameters import MODEL_OUTPUTS, Parameters, read_parameters
from spdtorch.io.physical_markers import physical
from spdtorch.io.recording import METRES, Recording, mark_gaps, unit_symbol
from spdtorch.runtime.errors import DataError

NAME = "C3D"
EXTENSIONS = (".c3d",)

_BODY_METRES = (1.0, 2.3)  # how far a person's markers span


def recognises(head: bytes) -> bool:
    return head[1:2] == b"P" and head[0] >= 2


def read(path: Path) -> Recording:
    content = path.read_bytes()
    header = read_header(content)
    stop = header.start if header.parameters_at < header.start < len(content) else len(content)
    parameters = read_parameters(content, header.parameters_at, stop, header.processor)
    layout = find_layout(content, header, parameters)
    labels = (parameters.texts("POINT:LABELS") + [""] * layout.points)[: layout.points]
    outputs = {name for kind in MODEL_OUTPUTS for name in parameters.texts(f"POINT:{kind}")} - {""}
    names = [label or str(index) for index, label in enumerate(labels)]
    keep = [index for index in physical(names) if labels[index] not in outputs]
    positions = _samples(content, layout, header.processor, keep)
    if any(labels) and not all(labels[index] for index in keep):
        # Among named points, one without a name is a marker only if it is mostly in view.
        real = np.array([bool(labels[i]) for i in keep]) | (np.isnan(positions[..., 0]).mean(axis=0) < 0.5)
        positions, keep = positions.compress(real, axis=1), np.compress(real, keep).tolist()
    units = unit_symbol("".join(parameters.texts("POINT:UNITS")[:1]))
    if layout.word_bytes == 2:
        positions *= _scale(header, parameters, positions, units)
    rate = _rate(header, parameters)
    clock_start = (first_frame(header, parameters) - 1) / rate
    return Recording(positions, tuple(names[i] for i in keep), rate, units, clock_start=clock_start)


def _samples(content: bytes, layout: Layout, processor: int, points: list[int]) -> np.ndarray:
    """Return (frames, points, 3), unscaled. A point is x, y, z and a residual, which is negative at a gap."""
    floats = layout.word_bytes == 4
    dtype = byte_order(processor) + ("u4" if floats else "i2")
    words = np.frombuffer(content, dtype, (layout.stop - layout.start) // layout.word_bytes, layout.start)
    stored = words.reshape(layout.frames, -1)[:, : 4 * layout.points].reshape(layout.frames, -1, 4)
    if len(points) < layout.points:
        stored = stored.take(points, axis=1)
    samples = as_floats(stored, processor) if floats else stored
    positions = np.empty((layout.frames, len(points), 3))
    with np.errstate(invalid="ignore"):
        for axis in range(3):  # NumPy copies long runs much faster than runs of three
            positions[..., axis] = samples[..., axis]
        positions[samples[..., 3] < 0] = np.nan
    return mark_gaps(positions)


def _stated(in_header: float, in_parameters: float) -> list[float]:
    """Return the positive values, once if they agree."""
    values = [value for value in (in_header, in_parameters) if 0 < value < math.inf]
    return values[:1] if values and math.isclose(values[0], values[-1], rel_tol=1e-3) else values


def _rate(header: Header, parameters: Parameters) -> float:
    rates = _stated(header.rate, parameters.number("POINT:RATE"))
    if len(rates) != 1:
        stated = parameters.number("POINT:RATE")
        raise DataError(f"its header says {header.rate:g} Hz and POINT:RATE says {stated:g}: {CURE}")
    return rates[0]


def _scale(header: Header, parameters: Parameters, counts: np.ndarray, units: str) -> float:
    """Return the length of one integer step: the stated one or, of two, the only one that gives a body's size."""
    stated = parameters.number("POINT:SCALE")
    scales = _stated(stated, header.scale)
    if len(scales) > 1 and units in METRES and not np.isnan(counts).all():
        spans = (np.fmax.reduce(counts, axis=1) - np.fmin.reduce(counts, axis=1)).max(axis=1)
        span = np.nanmedian(spans) * METRES[units]
        scales = [scale for scale in scales if _BODY_METRES[0] <= span * scale <= _BODY_METRES[1]]
    if len(scales) != 1:
        raise DataError(f"its header gives the scale {header.scale:g} and POINT:SCALE {stated:g}: {CURE}")
    return scales[0]
