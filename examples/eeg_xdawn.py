"""Detect an evoked response in EEG with Xdawn covariances, their tangent vectors and logistic regression.

The epochs are synthetic. Yours come from MNE as ``epochs.get_data()``: (trials, channels, times).
"""

import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline

from spdtorch.models import TangentSpace, XdawnCovariances

random = np.random.default_rng(0)
is_target = np.arange(600) % 6 == 0
sources = random.normal(size=(600, 8, 50))
sources[is_target, 0] += 2 * np.exp(-(((np.arange(50) - 20) / 5) ** 2))  # a wave twice as high as the noise
epochs = 1e-5 * random.normal(size=(8, 8)) @ sources  # mixed over the scalp, in volts
epochs -= epochs.mean(1, keepdims=True)  # an average reference, which makes every covariance singular

pipeline = make_pipeline(XdawnCovariances(components=2), TangentSpace(), LogisticRegression())
area = cross_val_score(pipeline, epochs, is_target, scoring="roc_auc").mean()
print(f"Area under the ROC curve, on synthetic epochs: {area:.2f}")
assert area > 0.85
