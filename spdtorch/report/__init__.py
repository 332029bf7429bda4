"""Plots and pages. Names load at first use, so the viewer waits for neither torch nor matplotlib."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from spdtorch.report.ranking_plot import plot_sweep
    from spdtorch.report.run.report import write_report
    from spdtorch.report.study.design import build_study
    from spdtorch.report.study.scoring import score_study
    from spdtorch.report.viewer.page import write_viewer
    from spdtorch.report.viewer.strip import write_strip

__all__ = ["build_study", "plot_sweep", "score_study", "write_report", "write_strip", "write_viewer"]

_HOMES = dict(
    zip(
        __all__,
        ("study.design", "ranking_plot", "study.scoring", "run.report", "viewer.strip", "viewer.page"),
        strict=True,
    )
)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
