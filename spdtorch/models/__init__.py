"""Scikit-learn estimators on SPD matrices, and ``Recogniser``, which takes recordings to labels.

Names are loaded at first use, so that reading the models' options needs no torch.
"""

from typing import TYPE_CHECKING

from spdtorch.runtime.lazy import lazy_exports

if TYPE_CHECKING:
    from spdtorch.estimators.base import Model
    from spdtorch.estimators.clustering import KMeans, Potato
    from spdtorch.estimators.knn import NearestNeighbours
    from spdtorch.estimators.learned import Learned
    from spdtorch.estimators.prototype import Prototype
    from spdtorch.estimators.tangent import Tangent
    from spdtorch.estimators.transformers import Covariances, Recentre, TangentSpace
    from spdtorch.recognition.catalogue import find_model
    from spdtorch.recognition.exporting import export
    from spdtorch.recognition.kapur import Kapur
    from spdtorch.recognition.multiview import Multiview
    from spdtorch.recognition.prediction import Prediction
    from spdtorch.recognition.recogniser import Recogniser

__all__ = [
    "Covariances",
    "KMeans",
    "Kapur",
    "Learned",
    "Model",
    "Multiview",
    "NearestNeighbours",
    "Potato",
    "Prediction",
    "Prototype",
    "Recentre",
    "Recogniser",
    "Tangent",
    "TangentSpace",
    "export",
    "find_model",
]

__getattr__, __dir__ = lazy_exports(__name__)
