"""Re-centring: moving each group's mean to the identity, which takes out a person's style or a session's offset."""

import numpy as np
from torch import Tensor

from spdtorch.linalg import whiten
from spdtorch.motion.descriptor import flat_metric
from spdtorch.motion.storage.rows import Rows
from spdtorch.runtime.errors import OptionError

# Under these metrics a matrix's row is a log, and the identity's row is zero.
_LOG_CHARTS = ("logeuclid", "logchol")


def recentre(x: Tensor, centre: Tensor, metric: str) -> Tensor:
    """Move ``(N, n, n)`` matrices so that ``centre`` goes to the identity."""
    if metric not in _LOG_CHARTS:
        return whiten(x, centre)
    chart = flat_metric(metric)
    return chart.restore(chart.embed(x) - chart.embed(centre[None]))


def recentre_rows(rows: Rows, subjects: np.ndarray, chart: str) -> Rows:
    """Like ``recentre`` at each subject's mean, but on rows. They stream, so they may be larger than memory."""
    if chart == "euclid":
        raise OptionError("re-centring subtracts mean logs: use it with the logeuclid or logchol metric")
    centred = Rows.empty(len(rows), rows.width, rows.dtype, rows.device)
    centred.takes = rows.takes
    for subject in np.unique(subjects):
        own = np.flatnonzero(subjects == subject)
        centre = rows[own].means(np.zeros(len(own), int))
        for part, block in rows[own].blocks():
            centred[own[part]].write(block - centre)
    return centred
