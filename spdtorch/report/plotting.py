"""The style that all figures share, and saving them."""

import logging
import os
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from matplotlib import rc_context, rcParamsDefault
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.font_manager import fontManager

from spdtorch.runtime.errors import OptionError
from spdtorch.runtime.files import atomic_write

log = logging.getLogger(__name__)

BLUE, ORANGE, GREY = "#2f72b8", "#e08a00", "#5a6678"
# Without dates, the same run gives the same bytes.
_METADATA: dict[str, dict[str, None]] = {".png": {}, ".pdf": {"CreationDate": None}, ".svg": {"Date": None}}
_WIDE_FONTS = ("Noto Sans CJK JP", "Arial Unicode MS", "Microsoft YaHei", "Malgun Gothic")
_NO_GLYPH = r"Glyph .* missing from|Matplotlib currently does not support"
_STYLE = {
    "text.parse_math": False,  # labels are users' text
    "font.size": 8,
    "pdf.fonttype": 42,  # publishers refuse Type 3
    "svg.fonttype": "none",
    "svg.hashsalt": "spdtorch",
    "savefig.dpi": 200,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": GREY,
    "axes.axisbelow": True,
    "axes.linewidth": 0.6,
    "grid.color": "#e6e9ef",
    "xtick.major.size": 0,
    "ytick.major.size": 0,
    "legend.frameon": False,
}


@contextmanager
def styled() -> Iterator[None]:
    """Draw and save figures inside this block. The caller's own settings play no part, and are kept."""
    installed = {font.name for font in fontManager.ttflist}
    fonts = ["DejaVu Sans", *(name for name in _WIDE_FONTS if name in installed), "sans-serif"]
    # To look up the default backend, matplotlib would import pyplot.
    defaults = {name: rcParamsDefault[name] for name in rcParamsDefault if name != "backend"}
    settings: Any = {**defaults, **_STYLE, "font.family": fonts}
    with rc_context(settings), warnings.catch_warnings(record=True) as caught:
        warnings.filterwarnings("always", _NO_GLYPH)
        yield
    others = [each for each in caught if not re.match(_NO_GLYPH, str(each.message))]
    for each in others:
        warnings.warn_explicit(each.message, each.category, each.filename, each.lineno)
    if len(others) < len(caught):  # matplotlib warns of each character, in each drawing
        log.warning(
            "No installed font has all the characters of the labels, so PDF and PNG figures show boxes for some: "
            "use the SVG figures, or install a font such as Noto Sans CJK."
        )


def short(text: str, most: int = 24) -> str:
    """Fit a user's text on one line of a figure, keeping both ends, where such names differ."""
    text = "".join(character if character.isprintable() else " " for character in text)
    return text if len(text) <= most else f"{text[: most // 2]}…{text[1 - most // 2 :]}"


def new_figure(width: float, height: float) -> tuple[Figure, Axes]:
    """Return a figure whose one plot is this many inches; ``save`` adds room for its labels."""
    figure = Figure(figsize=(width, height))
    return figure, figure.add_axes((0, 0, 1, 1))


def save(figure: Figure, *paths: str | os.PathLike[str], synthetic: bool = False) -> Path:
    """Save a figure under each path, in the format of its suffix, and return the first."""
    if synthetic:
        figure.text(1, 1.02, "synthetic data", ha="right", va="bottom", color=GREY, size=7)
    box = figure.get_tightbbox().padded(0.08)
    for path in map(Path, paths):
        suffix = path.suffix.lower()
        if suffix not in _METADATA:
            raise OptionError(f"{path} is not the name of a figure: end it in {', '.join(_METADATA)}")
        with atomic_write(path) as partial:
            figure.savefig(partial, format=suffix[1:], bbox_inches=box, metadata=_METADATA[suffix])
    return Path(paths[0])
