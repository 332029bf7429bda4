"""Re-centring: moving each group's mean to the identity, which takes out a person's style or a session's offset."""

from torch import Tensor

from spdtorch.linalg import whiten
from spdtorch.motion.descriptor import flat_metric

# Under these metrics a matrix's row is a log, and the identity's row is zero.
_LOG_CHARTS = ("logeuclid", "logchol")


def recentre(x: Tensor, centre: Tensor, metric: str) -> Tensor:
    """Move ``(N, n, n)`` matrices so that ``centre`` goes to the identity."""
    if metric not in _LOG_CHARTS:
        return whiten(x, centre)
    chart = flat_metric(metric)
    return chart.restore(chart.embed(x) - chart.embed(centre[None]))
