"""How well a clip's raters agree with one another, beside how well the model agrees with them.

Each rater in turn is judged against the others, and the model against those same others, so the two compare.
"""

from collections.abc import Sequence

import numpy as np

from spdtorch.evaluation.ratings import correlation, mean_absolute_error, rating_sums


def label_agreement(votes: Sequence[Sequence[str]], predicted: Sequence[str]) -> dict[str, float] | None:
    """Return how often a rater, and the model, choose the other raters' commonest label. A tie is shared."""
    places = {name: i for i, name in enumerate({*predicted, *(vote for own in votes for vote in own)})}
    one_hot = np.eye(len(places))
    given = [one_hot[[places[vote] for vote in own]] for own in votes]
    if (found := _judged(given, one_hot[[places[name] for name in predicted]])) is None:
        return None
    own, others, model, alpha = found
    commonest = np.isclose(others, others.max(1, keepdims=True))
    credit = commonest / commonest.sum(1, keepdims=True)
    return {"raters": (credit * own).sum(1).mean(), "model": (credit * model).sum(1).mean(), "alpha": alpha}


def rating_agreement(ratings: Sequence[Sequence[float]], predicted: np.ndarray) -> dict[str, float] | None:
    """Return the r and the error of a rater, and of the model, against the other raters' mean."""
    if (found := _judged([np.reshape(own, (-1, 1)) for own in ratings], predicted[:, None])) is None:
        return None
    own, others, model, alpha = found
    sums = rating_sums(np.c_[others, others], np.c_[own, model], np.zeros(len(own), int))[0]
    (raters, model_r), (raters_mae, model_mae) = correlation(sums), mean_absolute_error(sums)
    return {
        "raters": raters,
        "model": model_r,
        "raters_mae": raters_mae,
        "model_mae": model_mae,
        "alpha": alpha,
    }


def _judged(
    given: Sequence[np.ndarray], predicted: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray, float] | None:
    """For each answer about a clip that has several, return it, the others' mean and the prediction.

    Answers are vectors. Last comes Krippendorff's alpha, which is the nominal one for one-hot vectors.
    """
    clips = [i for i, answers in enumerate(given) if len(answers) > 1]
    if not clips:
        return None
    own, counts = np.concatenate([given[i] for i in clips]), np.array([len(given[i]) for i in clips])
    totals = np.add.reduceat(own, counts.cumsum() - counts).repeat(counts, 0)
    others = (totals - own) / (counts.repeat(counts)[:, None] - 1)
    observed, expected = (own * (own - others)).sum(1).mean(), own.var(0, ddof=1).sum()
    return own, others, predicted[clips].repeat(counts, 0), 1 - observed / expected if expected else 1.0
