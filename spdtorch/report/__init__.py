"""Plots and pages. Names load at first use, so the viewer waits for neither torch nor matplotlib."""

from typing import TYPE_CHECKING

from spdtorch.runtime.lazy import lazy_exports

if TYPE_CHECKING:
    from spdtorch.report.ranking_plot import plot_sweep
    from spdtorch.report.run.report import write_report
    from spdtorch.report.study.design import build_study
    from spdtorch.report.study.scoring import score_study
    from spdtorch.report.viewer.page import write_viewer
    from spdtorch.report.viewer.strip import write_strip

__all__ = ["build_study", "plot_sweep", "score_study", "write_report", "write_strip", "write_viewer"]

__getattr__, __dir__ = lazy_exports(__name__)
