"""The common skeleton: 15 joints with standard bones, in metres, onto which any known rig is mapped.

Labs differ in units, in bone lengths, in where they put the pelvis and neck, and even in the handedness of
their axes. What is kept is what they agree on: the direction of each bone, and the path of the pelvis.
"""

from collections.abc import Sequence

import numpy as np

from spdtorch.motion.arrays import Frames, library, like

# A joint's parent, and the length of the bone from there in an adult of 1.75 m.
_LIMBS = {
    "shoulder": ("neck", 0.18), "elbow": ("shoulder", 0.29), "wrist": ("elbow", 0.26),
    "hip": ("pelvis", 0.09), "knee": ("hip", 0.43), "ankle": ("knee", 0.42),
}  # fmt: skip
BONES = {"neck": ("pelvis", 0.49), "head": ("neck", 0.2)} | {
    f"{side}_{joint}": (f"{side}_{parent}" if parent in _LIMBS else parent, length)
    for side in ("left", "right")
    for joint, (parent, length) in _LIMBS.items()
}
JOINTS = ("pelvis", *BONES)
TORSO = ("pelvis", "neck", "left_shoulder", "right_shoulder", "left_hip", "right_hip")
# A body without hips hangs from its neck.
UPPER_TORSO = ("neck", "head", "left_shoulder", "right_shoulder")
UPPER_BODY = tuple(joint for joint in BONES if not joint.endswith(("hip", "knee", "ankle")))
SAMPLES = 32  # frames by which a clip's size and handedness are judged


def with_parents(joints: Sequence[str]) -> list[str]:
    """Return ``joints`` and those between them and the torso, with the torso or upper torso, parents first."""
    torso = UPPER_TORSO if set(joints) <= set(UPPER_BODY) else TORSO
    needed = {*torso, *joints}
    for joint in reversed(BONES):
        if joint in needed and joint not in torso:
            needed.add(BONES[joint][0])
    return [joint for joint in JOINTS if joint in needed]


class Rig:
    """How some markers become the ``joints`` of the common skeleton.

    ``centres`` is the matrix that takes the markers to the joint centres of ``with_parents(joints)``.
    ``pointers`` takes them to lines that point forwards, such as from ankle to toe. ``note`` says how, in words.
    """

    def __init__(self, joints: Sequence[str], centres: np.ndarray, pointers: np.ndarray, note: str) -> None:
        self._names = with_parents(joints)[1:]
        row = {joint: index for index, joint in enumerate(with_parents(joints))}
        self.root, self._pointers, self.note = centres[0], pointers, note
        self.bones = centres[1:] - centres[[row[BONES[joint][0]] for joint in self._names]]
        self.lengths = np.array([BONES[joint][1] for joint in self._names])
        # Each joint is the root plus the bones of its chain, at their standard lengths.
        chains = np.zeros((len(row), len(self._names)))
        for bone, joint in enumerate(self._names):
            chains[row[joint]] = chains[row[BONES[joint][0]]]
            chains[row[joint], bone] = self.lengths[bone]
        self.chains = chains[[row[joint] for joint in joints]]
        self.sources = centres[[row[joint] for joint in joints]] != 0
        """(joints, markers) flags of the markers that each joint's centre is estimated from."""

    def calibrate(self, frames: Frames) -> Frames:
        """Return the factor for each axis that gives this person the standard size and right-handed axes.

        ``frames`` is (frames, markers, 3), without gaps. One will do, and more are surer.
        """
        sample = frames[:: max(1, len(frames) // SAMPLES)]
        xp, bones = library(frames), like(frames, self.bones) @ sample
        total = xp.quantile(xp.linalg.vector_norm(bones, axis=-1).sum(-1), 0.5)
        host = sample if isinstance(sample, np.ndarray) else sample.numpy(force=True)
        signs = like(
            frames, [-1.0 if self._forwardness(host, _unit(self.bones @ host)) < 0 else 1.0, 1.0, 1.0]
        )
        return signs * (self.lengths.sum() / total) if total > 0 else signs

    def __call__(self, frames: Frames, factors: Frames) -> Frames:
        """Map (frames, markers, 3) positions to (frames, joints, 3), each frame by itself. See ``calibrate``."""
        xp = library(frames)
        to_bones, chains, root = (like(frames, matrix) for matrix in (self.bones, self.chains, self.root))
        # With markers first, this takes three large products in place of a small one for each frame.
        by_marker = frames.swapaxes(0, 1).reshape(frames.shape[1], -1)
        bones = (to_bones @ by_marker).reshape(-1, len(frames), 3)
        squares = xp.einsum("bfi,bfi->bf", bones, bones)[..., None]
        directions = bones * xp.sign(factors) / xp.sqrt(xp.where(squares > 0, squares, 1))
        joints = (chains @ directions.reshape(len(bones), -1)).reshape(-1, len(frames), 3)
        return (joints + (root @ by_marker).reshape(-1, 3) * factors).swapaxes(0, 1)

    def _forwardness(self, frames: np.ndarray, directions: np.ndarray) -> float:
        """Return how far the toes and face point, and the knees and elbows bend, as in right-handed axes."""
        bone = dict(zip(self._names, np.moveaxis(directions, 1, 0), strict=True))
        across = bone["right_shoulder"] - bone["left_shoulder"]
        right = _unit(across + bone["right_hip"] - bone["left_hip"] if "neck" in bone else across)
        forwards = _unit(np.cross(bone["neck" if "neck" in bone else "head"], right))
        cues = [(_unit(pointer @ frames) * forwards).sum(-1) for pointer in self._pointers]
        for upper, lower, sign in (("knee", "ankle", -1), ("elbow", "wrist", 1)):
            for side in ("left_", "right_"):
                if side + lower in bone:
                    cues.append(sign * (np.cross(bone[side + upper], bone[side + lower]) * right).sum(-1))
        return float(np.mean(cues)) if cues else 0.0


def _unit(vectors: np.ndarray) -> np.ndarray:
    lengths = np.sqrt(np.einsum("...i,...i", vectors, vectors))[..., None]
    return vectors / np.where(lengths > 0, lengths, 1)
