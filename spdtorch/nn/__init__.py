"""Torch modules on SPD matrices. Their weights stay on their manifolds under any optimiser."""

from spdtorch.nn.batch_norm import BatchNorm
from spdtorch.nn.covariances import Covariance, Shrinkage, TraceNorm
from spdtorch.nn.layers import BiMap, LogEig, ReEig
from spdtorch.nn.learned_metric import LearnedMetric
from spdtorch.nn.manifolds import RiemannianAdam
from spdtorch.nn.spdnet import SPDNet

__all__ = [
    "BatchNorm",
    "BiMap",
    "Covariance",
    "LearnedMetric",
    "LogEig",
    "ReEig",
    "RiemannianAdam",
    "SPDNet",
    "Shrinkage",
    "TraceNorm",
]
