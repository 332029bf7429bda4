"""Kapur et al.'s five classifiers. Scikit-learn fits them; only their numbers are kept, never a pickle.

Each is imported when it is fitted, which spares every other run half a second.
"""

import warnings
from typing import Any

import numpy as np
import torch
from torch import Tensor

from spdtorch.estimators.base import Model, State
from spdtorch.estimators.rows import Rows
from spdtorch.linalg import gram
from spdtorch.motion.descriptor import Descriptor, Moments
from spdtorch.recognition.options import KapurOptions

Arrays = dict[str, Any]

# Added to each class's variance of a standardised feature, because a class of one clip has none.
_LEAST_VARIANCE = 1e-4


def _fit_logistic(x: np.ndarray, y: np.ndarray, seed: int) -> Arrays:
    from sklearn.linear_model import LogisticRegression

    fitted = LogisticRegression(max_iter=1000).fit(x, y)
    return {"weights": fitted.coef_, "bias": fitted.intercept_}


def _score_logistic(state: State, x: Tensor) -> Tensor:
    logits = gram(x, state["weights"]) + state["bias"]
    # With two classes scikit-learn keeps one output: the second's log-odds.
    if logits.shape[1] == 1:
        logits = torch.cat([torch.zeros_like(logits), logits], 1)
    return logits.softmax(1)


def _fit_bayes(x: np.ndarray, y: np.ndarray, seed: int) -> Arrays:
    from sklearn.naive_bayes import GaussianNB

    fitted = GaussianNB().fit(x, y)
    return {"means": fitted.theta_, "variances": fitted.var_ + _LEAST_VARIANCE, "priors": fitted.class_prior_}


def _score_bayes(state: State, x: Tensor) -> Tensor:
    classes = zip(state["means"], state["variances"], strict=True)
    deviance = [((x - mean).square() / variance + variance.log()).sum(1) for mean, variance in classes]
    return (state["priors"].log() - torch.stack(deviance, 1) / 2).softmax(1)


def _fit_tree(x: np.ndarray, y: np.ndarray, seed: int) -> Arrays:
    from sklearn.tree import DecisionTreeClassifier

    tree = DecisionTreeClassifier(criterion="entropy", min_samples_leaf=2, random_state=seed).fit(x, y).tree_
    children = np.stack([tree.children_left, tree.children_right], 1)
    # A leaf is its own child, so that all clips can take the same number of steps down.
    children = np.where(children < 0, np.arange(tree.node_count)[:, None], children)
    splits = {"features": tree.feature.clip(0), "thresholds": tree.threshold}
    return {"children": children, "shares": tree.value[:, 0], **splits}


def _score_tree(state: State, x: Tensor) -> Tensor:
    nodes = state["children"].new_zeros(len(x))
    for _ in range(len(state["children"])):
        above = x.gather(1, state["features"][nodes, None])[:, 0] > state["thresholds"][nodes]
        nodes, before = state["children"][nodes, above.long()], nodes
        if nodes.equal(before):
            break
    return state["shares"][nodes]


def _fit_mlp(x: np.ndarray, y: np.ndarray, seed: int) -> Arrays:
    from sklearn.neural_network import MLPClassifier

    hidden = (x.shape[1] + y.max() + 1) // 2
    fitted = MLPClassifier(
        [hidden], "logistic", learning_rate_init=0.003, max_iter=500, tol=1e-3, random_state=seed
    ).fit(x.astype(np.float32), y)
    return {
        "hidden weights": fitted.coefs_[0].T,
        "hidden bias": fitted.intercepts_[0],
        "weights": fitted.coefs_[1].T,
        "bias": fitted.intercepts_[1],
    }


def _score_mlp(state: State, x: Tensor) -> Tensor:
    return _score_logistic(state, (gram(x, state["hidden weights"]) + state["hidden bias"]).sigmoid())


def _fit_svm(x: np.ndarray, y: np.ndarray, seed: int) -> Arrays:
    from sklearn.svm import SVC

    # Weka's SMO scales each feature to a range of 1, which is what gives C = 1 its strength.
    span = np.ptp(x, axis=0).clip(1)
    fitted = SVC(kernel="linear").fit(x / span, y)
    # One-against-one: `sides` has a row for each pair of classes, with 1 and -1 at its two classes.
    first, second = np.eye(y.max() + 1)[np.array(np.triu_indices(y.max() + 1, 1))]
    sides = first - second if y.max() > 1 else second - first
    return {"weights": fitted.coef_ / span, "bias": fitted.intercept_, "sides": sides}


def _score_svm(state: State, x: Tensor) -> Tensor:
    margins, sides = gram(x, state["weights"]) + state["bias"], state["sides"]
    wins, lead = (margins.sign() @ sides + sides.shape[1] - 1) / 2, margins @ sides
    # The summed margins, scaled to under a third of a vote, break ties.
    return wins + lead / (3 * (lead.abs() + 1))


CLASSIFIERS = {
    "logistic": (_fit_logistic, _score_logistic),
    "bayes": (_fit_bayes, _score_bayes),
    "tree": (_fit_tree, _score_tree),
    "mlp": (_fit_mlp, _score_mlp),
    "svm": (_fit_svm, _score_svm),
}


class Kapur(Model, KapurOptions):
    """One of Kapur et al.'s classifiers, on the vectors of ``Moments``, scaled by the training clips alone.

    Args:
        classifier: ``logistic``, ``bayes``, ``tree`` or ``mlp``, whose scores sum to 1, or ``svm``, whose
            scores count the pairs of classes won.
        seed: Initialises the perceptron and breaks the tree's ties.

    >>> model = Kapur("bayes").fit([[0.0], [1.0], [8.0], [9.0]], ["sad", "sad", "joy", "joy"])
    >>> model.predict([[7.0]]).tolist()
    ['joy']
    """

    name = "kapur"

    def describer(self, descriptor: Descriptor) -> Descriptor:
        return Moments(**descriptor.settings)

    def memory(self, count: int, width: int) -> int:
        # The rows, their scaled copy and scikit-learn's; the perceptron's weights, gradient and moments.
        return 4 * count * width + (2 * width**2 if self.classifier == "mlp" else 0)

    def learn(self, rows: Rows, classes: np.ndarray, subjects: np.ndarray) -> State:
        x, (fit, _) = rows.tensor(), CLASSIFIERS[self.classifier]
        spread, centre = torch.std_mean(x, 0, correction=0)
        # Scaling would blow up a feature that varies by rounding alone, such as a fixed joint's.
        gain = spread.reciprocal().where(spread > 8 * torch.finfo(x.dtype).eps * x.abs().max(), 0)
        scaled = ((x - centre) * gain).double().numpy(force=True)
        with warnings.catch_warnings():
            # A cap on iterations is part of each recipe, and few clips a class is no mistake.
            warnings.simplefilter("ignore", UserWarning)
            # The perceptron swallows Ctrl-C, warns, and would be scored half trained.
            warnings.filterwarnings("error", "Training interrupted")
            try:
                arrays = fit(scaled, classes, self.seed or 0)
            except UserWarning:
                raise KeyboardInterrupt from None
        state = {"centre": centre, "gain": gain}
        for name, value in arrays.items():
            dtype = x.dtype if value.dtype.kind == "f" else torch.long
            state[name] = torch.tensor(value, dtype=dtype, device=x.device)
        return state

    def score_rows(self, state: State, rows: Rows) -> Tensor:
        _, score = CLASSIFIERS[self.classifier]
        return torch.cat([score(state, (x - state["centre"]) * state["gain"]) for _, x in rows.blocks()])
