"""Plots and pages. Names load at first use, so the viewer waits for neither torch nor matplotlib."""

from typing import TYPE_CHECKING

from spdtorch.runtime.lazy import lazy_exports

if TYPE_CHECKING:
    from spdtorch.report.ranking_plot import plot_sweep as plot_sweep
    from spdtorch.report.run.report import write_report as write_report
    from spdtorch.report.study.design import build_study as build_study
    from spdtorch.report.study.scoring import score_study as score_study
    from spdtorch.report.viewer.page import write_viewer as write_viewer
    from spdtorch.report.viewer.strip import write_strip as write_strip
    from spdtorch.report.viewer.timeline import write_timelines as write_timelines

_HOMES = {
    "report.ranking_plot": "plot_sweep",
    "report.run.report": "write_report",
    "report.study.design": "build_study",
    "report.study.scoring": "score_study",
    "report.viewer.page": "write_viewer",
    "report.viewer.strip": "write_strip",
    "report.viewer.timeline": "write_timelines",
}
__getattr__, __dir__, __all__ = lazy_exports(__name__, _HOMES)
