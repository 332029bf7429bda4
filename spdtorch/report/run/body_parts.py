"""Grouping markers into parts of the body."""

import numpy as np
from scipy.cluster.hierarchy import cut_tree, linkage

from spdtorch.io.names import marker_key
from spdtorch.motion import Layout
from spdtorch.motion.body.anatomy import landmarks
from spdtorch.report.viewer.bones import looseness
from spdtorch.runtime.wording import listed

# The landmarks of ``anatomy``, without their side.
_CENTRAL = {
    "head": "head headtop nose fhd bhd ear eye",
    "trunk": "pelvis sacrum spine spine2 spine3 chest c7 clav t8 t10 strn neck asis psis",
}
_LIMBS = {
    "arm": "acromion shoulder sjc arm forearm elbow ejc elb elbowmed wrist wjc wra wrb hand",
    "leg": "hip hjc trochanter thigh shin knee kjc kne kneemed ankle ajc ank anklemed foot toe heel",
}
_PART_OF = {
    side + word: part for part, words in _CENTRAL.items() for word in words.split() for side in ("", "l", "r")
} | {
    side[0] + word: f"{side} {limb}"
    for limb, words in _LIMBS.items()
    for word in words.split()
    for side in ("left", "right")
}
_ATTACHED = 0.25  # the greatest looseness between two markers on one limb, in body heights
_MOST_GROUPS = 6


def body_parts(layout: Layout, staged: np.ndarray) -> dict[str, list[int]]:
    """Return the described markers of each part, given one clip's frames as ``scene.stage`` leaves them.

    A marker is placed by its name, or else with the named marker that it moves with. Any that remain are
    grouped by how they move together, and those groups are called after their markers.
    """
    names = layout.markers[: layout.described]
    column = {marker_key(name): i for i, name in enumerate(names)}
    named = {column[key]: _PART_OF[word] for word, key in landmarks(column).items() if word in _PART_OF}
    loose = looseness(staged[:, : len(names)])
    parts: dict[str, list[int]] = {}
    rest = []
    for marker in range(len(names)):
        anchor = marker if marker in named else min(named, key=loose[marker].__getitem__, default=None)
        if anchor is None or loose[marker, anchor] > _ATTACHED:
            rest.append(marker)
        else:
            parts.setdefault(named[anchor], []).append(marker)
    groups = np.arange(len(rest))
    if len(rest) > _MOST_GROUPS:
        pairs = loose[np.ix_(rest, rest)][np.triu_indices(len(rest), 1)]
        groups = cut_tree(linkage(pairs, "complete"), _MOST_GROUPS).ravel()
    for group in np.unique(groups):
        members = np.array(rest)[groups == group].tolist()
        parts[listed([names[i] for i in members], 2)] = members
    return parts
