"""The models that the commands offer, and the arguments of those made for motion. No torch is needed."""

from dataclasses import dataclass
from typing import Annotated

from spdtorch.estimators.options import (
    LearnedOptions,
    MetricOptions,
    NearestNeighboursOptions,
    Penalty,
    TangentOptions,
)
from spdtorch.motion.descriptor.options import ViewOptions
from spdtorch.runtime.options import Choice, Count, Flag

EXPORT_PARTS = ("descriptors", "prototypes", "distances")


@dataclass(eq=False)
class MultiviewOptions(ViewOptions):
    penalty: Penalty = 0.3
    landmarks: Annotated[
        int | None, Count("the most clips that a large fit rests on; null is exact", least=8)
    ] = 1024
    mirror: Annotated[
        bool, Flag("give a movement and its mirror image one label, unless labels are sides")
    ] = True


@dataclass(eq=False)
class KapurOptions:
    classifier: Annotated[str, Choice("the classifier", ("logistic", "bayes", "tree", "mlp", "svm"))] = "svm"
    seed: int | None = None


MODEL_OPTIONS: dict[str, type] = {
    "multiview": MultiviewOptions,
    "tangent": TangentOptions,
    "prototype": MetricOptions,
    "knn": NearestNeighboursOptions,
    "learned": LearnedOptions,
    "kapur": KapurOptions,
}
"""The choices of ``model=``, by each model's ``name``."""
