"""Re-centring: taking out each group's own mean, such as a person's style or a session's offset."""

import numpy as np

from spdtorch.motion.storage.rows import Rows
from spdtorch.runtime.errors import OptionError


def recentre_rows(rows: Rows, subjects: np.ndarray, chart: str) -> Rows:
    """Return the rows less their subject's mean row. They stream, so they may be larger than memory."""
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
