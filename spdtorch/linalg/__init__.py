"""Functions of symmetric matrices, their derivatives, and the kernels behind them."""

from spdtorch.linalg.coordinates import congruence, pack, unpack, whiten
from spdtorch.linalg.covariances import covariance
from spdtorch.linalg.cpu.loading import load_kernels
from spdtorch.linalg.eigen import eigh
from spdtorch.linalg.elementwise import funm
from spdtorch.linalg.functions import expm, invsqrtm, logm, powm, sqrtm
from spdtorch.linalg.products import gram
from spdtorch.linalg.rectifying import rectified_log, rectify

__all__ = [
    "congruence",
    "covariance",
    "eigh",
    "expm",
    "funm",
    "gram",
    "invsqrtm",
    "load_kernels",
    "logm",
    "pack",
    "powm",
    "rectified_log",
    "rectify",
    "sqrtm",
    "unpack",
    "whiten",
]
