"""Daoudi et al.'s method in NumPy: one log for each clip, shared by all folds."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

FLOOR = 0.03


class Torso(NamedTuple):
    """Marker indices: the whole torso, and the groups whose centres give the two anatomical directions."""

    markers: Sequence[int]
    bottom: Sequence[int]
    top: Sequence[int]
    left: Sequence[int]
    right: Sequence[int]


def body_axes(pose: np.ndarray, torso: Torso, pca: bool = False) -> np.ndarray:
    """Return the axes of one ``(markers, 3)`` pose as columns: up, right, and their cross product."""
    bottom, top, left, right = (pose[list(group)].mean(0) for group in torso[1:])
    up = (top - bottom) / np.linalg.norm(top - bottom)
    side = right - left - up * (up @ (right - left))
    axes = [up, side / np.linalg.norm(side)]
    if pca:
        principal = list(np.linalg.eigh(np.cov(pose[list(torso.markers)].T))[1].T)
        for i, axis in enumerate(axes):
            nearest = principal.pop(int(np.argmax(np.abs(np.array(principal) @ axis))))
            axes[i] = nearest * np.sign(nearest @ axis)
    return np.column_stack([*axes, np.cross(*axes)])


def features(
    positions: np.ndarray,
    rate: float,
    torso: Torso,
    *,
    breaks: Sequence[int] = (),
    pca: bool = False,
    scale: bool = True,
    step: float | None = 1 / 30,
) -> np.ndarray:
    """Return the posture and velocity of one ``(frames, markers, 3)`` clip, side by side (eq. 3 and 4)."""
    positions = np.asarray(positions, float)
    points = positions[:, list(torso.markers)]
    centres = points.mean(1, keepdims=True)
    size = np.median(np.sqrt(((points - centres) ** 2).sum(2).mean(1))) if scale else 1
    axes = body_axes(positions[0], torso, pca) / size
    posture = ((positions - centres[0]).reshape(-1, 3) @ axes).reshape(len(positions), -1)
    velocity = np.diff(posture, axis=0, prepend=posture[:1]) * (1 if step is None else rate * step)
    velocity[list(breaks)] = 0
    return np.hstack([posture, velocity])


def descriptor(
    positions: np.ndarray, rate: float, torso: Torso, floor: float = FLOOR, ridge: float = 0.0, **options: Any
) -> np.ndarray:
    """Return the covariance of a clip's ``features`` (eq. 1), made definite."""
    frames = features(positions, rate, torso, **options)
    frames -= frames.mean(0)
    matrix = frames.T @ frames / (len(frames) - 1)
    matrix[np.diag_indices_from(matrix)] += floor**2 + ridge * matrix.trace() / len(matrix)
    return matrix


def log_vector(matrix: np.ndarray) -> np.ndarray:
    """Return the flattened matrix logarithm. Euclidean distances between these are log-Euclidean ones (eq. 2)."""
    values, vectors = np.linalg.eigh(matrix)
    return ((vectors * np.log(values)) @ vectors.T).ravel()


def prototype_distances(logs: np.ndarray, labels: np.ndarray, subjects: np.ndarray) -> np.ndarray:
    """Return each clip's distance to each sorted class's mean (eq. 6) over the other subjects."""
    members = (labels == np.unique(labels)[:, None]).astype(float)
    totals, sizes = members @ logs, members.sum(1)
    squares = np.empty((len(logs), len(members)))
    for subject in np.unique(subjects):
        own = subjects == subject
        tested, counts = logs[own], sizes - members[:, own].sum(1)
        means = (totals - members[:, own] @ tested) / np.maximum(counts, 1)[:, None]
        lengths = np.einsum("ij,ij->i", tested, tested)[:, None]
        squares[own] = np.where(counts, lengths - 2 * tested @ means.T + (means**2).sum(1), np.inf)
    return np.sqrt(np.maximum(squares, 0))


def leave_one_subject_out(
    clips: Sequence[np.ndarray], rate: float, torso: Torso, labels: np.ndarray, subjects: np.ndarray
) -> np.ndarray:
    """Return the label that the nearest prototype of the other subjects gives each clip."""
    logs = np.empty((len(clips), (2 * clips[0][0].size) ** 2))
    for log, clip in zip(logs, clips, strict=True):
        log[:] = log_vector(descriptor(clip, rate, torso))
    return np.unique(labels)[prototype_distances(logs, labels, subjects).argmin(1)]
