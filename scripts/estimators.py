"""Score and time our EEG pipelines beside pyRiemann's, with each subject held out in turn.

python scripts/estimators.py p300.npz ssvep.npz

The first holds ``epochs`` (N, channels, times), the second ``matrices`` (N, n, n); both hold ``label`` and ``subject``.
"""

import argparse
import time
from pathlib import Path
from typing import Any

import numpy as np
from pyriemann import classification, estimation, spatialfilters, tangentspace
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.linear_model import LogisticRegression, RidgeCV
from sklearn.metrics import accuracy_score, roc_auc_score
from sklearn.model_selection import LeaveOneGroupOut
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

from spdtorch import models

LOGISTIC, LDA = LogisticRegression(max_iter=1000), LinearDiscriminantAnalysis()
RIDGE = RidgeCV(np.logspace(-2, 5, 15))
BAND: dict[str, Any] = {"window": 16, "fs": 40, "fmin": 2, "fmax": 10}

# Our steps, then pyRiemann's.
ON_EPOCHS: dict[str, tuple[list[Any], list[Any]]] = {
    "Xdawn covariances, tangent space": (
        [models.XdawnCovariances(), models.TangentSpace(), LOGISTIC],
        [estimation.XdawnCovariances(), tangentspace.TangentSpace(), LOGISTIC],
    ),
    "ERP covariances, nearest mean": (
        [models.XdawnCovariances(None), models.Prototype("riemann")],
        [estimation.ERPCovariances(), classification.MDM()],
    ),
    "Cospectra, tangent space": (
        [models.Cospectra(**BAND), FunctionTransformer(lambda x: x.mean(1)), models.TangentSpace(), LOGISTIC],
        [
            estimation.CoSpectra(**BAND),
            FunctionTransformer(lambda x: x.mean(3)),
            tangentspace.TangentSpace(),
            LOGISTIC,
        ],
    ),
    "Regression on Xdawn covariances": (
        [models.XdawnCovariances(), models.TangentRegressor()],
        [estimation.XdawnCovariances(), tangentspace.TangentSpace(), RIDGE],
    ),
}
ON_MATRICES: dict[str, tuple[list[Any], list[Any]]] = {
    "CSP, 8 filters": ([models.CSP(8), LDA], [spatialfilters.CSP(8), LDA]),
    "FgMDM": ([models.GeodesicFilter(), models.Prototype("riemann")], [classification.FgMDM()]),
}


def score(pipeline: Any, x: np.ndarray, y: np.ndarray) -> float:
    """Return the accuracy or, for two classes, the area under the ROC curve."""
    if y.max() > 1:
        return float(accuracy_score(y, pipeline.predict(x)))
    if hasattr(pipeline, "transform"):  # the distances to the two class means
        return float(roc_auc_score(y, -np.diff(pipeline.transform(x))[:, 0]))
    return float(roc_auc_score(y, getattr(pipeline, "decision_function", pipeline.predict)(x)))


def run(steps: list[Any], x: np.ndarray, y: np.ndarray, subjects: np.ndarray) -> tuple[float, float]:
    """Return the mean score of the subjects, and the median seconds that a fold took to fit and score."""
    pipeline, scores, seconds = make_pipeline(*steps), [], []
    for train, test in LeaveOneGroupOut().split(x, groups=subjects):
        start = time.perf_counter()
        scores.append(score(pipeline.fit(x[train], y[train]), x[test], y[test]))
        seconds.append(time.perf_counter() - start)
    return float(np.mean(scores)), float(np.median(seconds))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("epochs", type=Path)
    parser.add_argument("matrices", type=Path)
    parser.add_argument("--only", default="", help="run the pipelines whose names contain this")
    options = parser.parse_args()
    print("| Pipeline | spdtorch | pyRiemann | Times as fast |\n|---|---|---|---|")
    for key, pipelines in ("epochs", ON_EPOCHS), ("matrices", ON_MATRICES):
        with np.load(getattr(options, key)) as data:
            x, subjects = data[key].astype(float), data["subject"]
            y = np.unique(data["label"], return_inverse=True)[1]
        for name in filter(lambda name: options.only in name, pipelines):
            (ours, our_time), (theirs, their_time) = (run(steps, x, y, subjects) for steps in pipelines[name])
            print(f"| {name} | {ours:.1%} | {theirs:.1%} | {their_time / our_time:.1f} |", flush=True)


if __name__ == "__main__":
    main()
