"""Plots and pages. Names load at first use, so the viewer waits for neither torch nor matplotlib."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from spdtorch.report.run import write_report
    from spdtorch.report.scoring import score_study
    from spdtorch.report.strip import write_strip
    from spdtorch.report.study import build_study
    from spdtorch.report.sweep import plot_sweep
    from spdtorch.report.viewer import write_viewer

__all__ = ["build_study", "plot_sweep", "score_study", "write_report", "write_strip", "write_viewer"]

_HOMES = dict(zip(__all__, ("study", "sweep", "scoring", "run", "strip", "viewer"), strict=True))


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
