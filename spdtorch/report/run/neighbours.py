"""The training clips that are nearest to a tested clip, in the space of the map."""

from functools import reduce

import numpy as np
import torch
from torch import Tensor

from spdtorch.evaluation.results import Evaluation
from spdtorch.linalg import gram
from spdtorch.report.run import feature_space

# The search reads at most this many numbers: clips times the width of their vectors.
_MOST_SEARCHED = 2**26
_BLOCK = 64


def searched(run: Evaluation, classes: np.ndarray) -> tuple[np.ndarray, bool]:
    """Return the training clips among which neighbours are sought, and whether they are only a sample."""
    trained = reduce(np.union1d, (fold.train for fold in run.design.team_folds))
    pool = trained[feature_space.even_sample(classes[trained], _MOST_SEARCHED // run.rows.width)]
    return pool, len(pool) < len(trained)


def nearest(
    run: Evaluation,
    classes: np.ndarray,
    clips: np.ndarray,
    wanted: np.ndarray,
    pool: np.ndarray,
    scales: np.ndarray,
) -> np.ndarray:
    """For each tested clip and each class in its row of ``wanted``, find the nearest clip that its fold
    trained on. Returns indices into the data set, with -1 where ``pool`` has no such clip.
    """
    rows = run.usual.rows  # tuned folds may differ in theirs, and the map shows these
    weights = torch.as_tensor(1 / scales, dtype=rows.dtype, device=rows.device)
    queries = run.rows[clips].tensor()
    centre = queries.mean(0)

    def scaled(block: Tensor) -> Tensor:
        return (block - centre).mul_(weights).float()  # about the centre, single precision is ample

    # Squared distances, less each query's own squared length, which leaves their order as it is.
    queries, distances, classes = scaled(queries), np.empty((len(queries), len(pool))), classes[pool]
    for part, block in rows[pool].blocks(_BLOCK):
        others = scaled(block)
        distances[:, part] = (torch.linalg.vecdot(others, others) - 2 * gram(queries, others)).numpy(
            force=True
        )
    found = np.full(wanted.shape, -1)
    for row, clip in enumerate(clips):
        trained = np.isin(pool, run.folds[run.fold_of[clip]].train)
        for column, label in enumerate(wanted[row]):
            if len(allowed := np.flatnonzero(trained & (classes == label))):
                found[row, column] = pool[allowed[distances[row, allowed].argmin()]]
    return found
