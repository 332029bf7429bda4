"""Principal components and effect sizes of the clips' feature vectors, from a sample of bounded size."""

from collections.abc import Callable, Sequence

import numpy as np
from scipy.linalg import eigh

_MOST_CLIPS = 800
_MOST_PRODUCTS = 3e9  # clips squared times width: the cost of the map
_BLOCK = 16  # clips read at once: each read makes the host wait for a GPU


def sample(classes: np.ndarray, width: int) -> np.ndarray:
    """Choose clips, evenly over the classes, whose vectors of ``width`` numbers are quick to work on."""
    return even_sample(classes, min(_MOST_CLIPS, int((_MOST_PRODUCTS / width) ** 0.5)))


def even_sample(classes: np.ndarray, count: int) -> np.ndarray:
    """Choose up to ``count`` clips, evenly over the classes, or three of each class if that is more."""
    order = np.random.default_rng(0).permutation(len(classes))
    order = order[np.argsort(classes[order], kind="stable")]
    turn = np.arange(len(order)) - np.searchsorted(classes[order], classes[order])
    count = max(count, 3 * len(np.unique(classes)))
    return np.sort(order[np.argsort(turn, kind="stable")[:count]])


def centred(read: Callable[[np.ndarray], np.ndarray], clips: np.ndarray) -> np.ndarray:
    """Read the clips' vectors, about their mean, into float32, which is ample for a plot."""
    first = read(clips[:1])
    vectors = np.empty((len(clips), first.shape[1]), np.float32)
    for row in range(0, len(clips), _BLOCK):
        np.subtract(read(clips[row : row + _BLOCK]), first, out=vectors[row : row + _BLOCK])
    vectors -= vectors.mean(0)
    return vectors


def equalise(vectors: np.ndarray, starts: Sequence[int]) -> np.ndarray:
    """Scale centred vectors in place, so that the parts which begin at ``starts`` have the same variance.

    Returns what each column was divided by.
    """
    spreads = np.sqrt(np.add.reduceat(np.einsum("ij,ij->j", vectors, vectors, dtype=float), starts))
    widths = np.diff(starts, append=vectors.shape[1])
    scales = np.where(spreads > 0, spreads, 1).repeat(widths)
    vectors /= scales.astype(vectors.dtype)
    return scales


def plane(vectors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return centred vectors' two leading principal components, and the share of the variance in each."""
    gram = (vectors @ vectors.T).astype(float)
    values, axes = eigh(gram, subset_by_index=(max(0, len(gram) - 2), len(gram) - 1))
    values, axes = values[[-1, 0]].clip(0), axes[:, [-1, 0]]
    axes *= np.sign(axes[np.abs(axes).argmax(0), [0, 1]])  # so that the picture does not depend on LAPACK
    return axes * np.sqrt(values), values / (gram.trace() or 1)


def marker_effects(vectors: np.ndarray, classes: np.ndarray, owners: np.ndarray, count: int) -> np.ndarray:
    """Return (classes, markers): how far a class's mean lies from the mean of the other classes' means.

    ``owners`` is (2, features): the markers that each feature concerns. Over a marker's features, the
    squared distance is divided by the pooled variance within classes. Chance alone would give the
    contrast's sum of weight**2 / size, which is taken off.
    """
    sizes = np.bincount(classes)
    kinds = len(sizes)
    means = (np.eye(kinds)[:, classes] / sizes[:, None]).astype(vectors.dtype) @ vectors
    contrast = np.eye(kinds) - (1 - np.eye(kinds)) / max(kinds - 1, 1)
    within = sum(np.square(vectors[classes == kind] - means[kind]).sum(0) for kind in range(kinds))

    def by_marker(values: np.ndarray) -> np.ndarray:
        return np.bincount(owners[0], values, count) + np.bincount(owners[1], values, count)

    between = np.array([by_marker(row) for row in (contrast @ means) ** 2])
    variance = by_marker(np.asarray(within)) / max(len(classes) - kinds, 1)
    ratio = np.divide(between, variance, out=np.zeros_like(between), where=variance > 0)
    return np.sqrt((ratio - (contrast**2 @ (1 / sizes))[:, None]).clip(0))
