"""Scikit-learn estimators on SPD matrices, and ``Recogniser``, which takes recordings to labels.

Names are loaded at first use, so that reading the models' options needs no torch.
"""

from typing import TYPE_CHECKING

from spdtorch.runtime.lazy import lazy_exports

if TYPE_CHECKING:
    from spdtorch.estimators.base import Model as Model
    from spdtorch.estimators.clustering import KMeans as KMeans, Potato as Potato
    from spdtorch.estimators.knn import NearestNeighbours as NearestNeighbours
    from spdtorch.estimators.learned import Learned as Learned
    from spdtorch.estimators.prototype import Prototype as Prototype
    from spdtorch.estimators.tangent import Tangent as Tangent
    from spdtorch.estimators.in_tangent_space import (
        GeodesicFilter as GeodesicFilter,
        TangentRegressor as TangentRegressor,
    )
    from spdtorch.estimators.recentre import Recentre as Recentre
    from spdtorch.estimators.signals import Cospectra as Cospectra, Covariances as Covariances
    from spdtorch.estimators.spatial_filters import (
        CSP as CSP,
        Xdawn as Xdawn,
        XdawnCovariances as XdawnCovariances,
    )
    from spdtorch.estimators.tangent_space import TangentSpace as TangentSpace
    from spdtorch.recognition.catalogue import find_model as find_model
    from spdtorch.recognition.exporting import export as export
    from spdtorch.recognition.kapur import Kapur as Kapur
    from spdtorch.recognition.multiview import Multiview as Multiview
    from spdtorch.recognition.prediction import Prediction as Prediction
    from spdtorch.recognition.recogniser import Recogniser as Recogniser
    from spdtorch.recognition.timelines.events import Event as Event, Timeline as Timeline
    from spdtorch.recognition.timelines.stream import Stream as Stream
    from spdtorch.recognition.timelines.training import fit_events as fit_events

_HOMES = {
    "estimators.base": "Model",
    "estimators.clustering": "KMeans Potato",
    "estimators.in_tangent_space": "GeodesicFilter TangentRegressor",
    "estimators.knn": "NearestNeighbours",
    "estimators.learned": "Learned",
    "estimators.prototype": "Prototype",
    "estimators.recentre": "Recentre",
    "estimators.signals": "Cospectra Covariances",
    "estimators.spatial_filters": "CSP Xdawn XdawnCovariances",
    "estimators.tangent": "Tangent",
    "estimators.tangent_space": "TangentSpace",
    "recognition.catalogue": "find_model",
    "recognition.exporting": "export",
    "recognition.kapur": "Kapur",
    "recognition.multiview": "Multiview",
    "recognition.prediction": "Prediction",
    "recognition.recogniser": "Recogniser",
    "recognition.timelines.events": "Event Timeline",
    "recognition.timelines.stream": "Stream",
    "recognition.timelines.training": "fit_events",
}
__getattr__, __dir__, __all__ = lazy_exports(__name__, _HOMES)
