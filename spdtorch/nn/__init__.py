"""Torch modules on SPD matrices. Their weights stay on their manifolds under torch's optimisers and geoopt's."""

from spdtorch.nn.batch_norm import BatchNorm
from spdtorch.nn.covariances import Covariance, Shrinkage, TraceNorm
from spdtorch.nn.layers import BiMap, LogEig, ReEig
from spdtorch.nn.learned_metric import LearnedMetric
from spdtorch.nn.manifolds import RiemannianAdam
from spdtorch.nn.optimisers import register_hooks
from spdtorch.nn.spdnet import SPDNet

register_hooks()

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
