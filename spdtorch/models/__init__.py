"""Scikit-learn estimators on SPD matrices, and ``Recogniser``, which takes recordings to labels.

Names are loaded at first use, so that reading the models' options needs no torch.
"""

from typing import TYPE_CHECKING

from spdtorch.runtime.lazy import lazy_exports

if TYPE_CHECKING:
    from spdtorch.models.base import Model, find_model
    from spdtorch.models.clustering import KMeans, Potato
    from spdtorch.models.exporting import export
    from spdtorch.models.kapur import Kapur
    from spdtorch.models.knn import NearestNeighbours
    from spdtorch.models.learned import Learned
    from spdtorch.models.multiview import Multiview
    from spdtorch.models.prediction import Prediction
    from spdtorch.models.prototype import Prototype
    from spdtorch.models.recogniser import Recogniser
    from spdtorch.models.tangent import Tangent
    from spdtorch.models.transformers import Covariances, Recentre, TangentSpace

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
