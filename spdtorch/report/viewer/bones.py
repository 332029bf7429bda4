"""The lines of a stick figure, for markers that come with no skeleton."""

from itertools import pairwise, product

import numpy as np
from scipy.sparse.csgraph import connected_components, minimum_spanning_tree

from spdtorch.io.names import marker_key
from spdtorch.motion import Prepared
from spdtorch.motion.body.anatomy import ON_SKIN, all_landmarks, places
from spdtorch.report.viewer.scene import on_body, some_frames

# Chains of landmarks. A star stands for each side in turn, a bar separates alternatives, and an absent landmark is
# stepped over.
_MARKER_CHAINS = (
    "lfhd rfhd rbhd lbhd lfhd",
    "*bhd c7 *acromion|*shoulder|*backshoulder clav",
    "c7 t10|t8 *psis|sacrum",
    "clav strn *asis",
    "lasis rasis rpsis|sacrum lpsis|sacrum lasis",
    "*acromion|*shoulder|*backshoulder *upa *elb|*elbow *frm *wra|*wrist *fin *wrb *wra",
    "*asis *thi *kne|*knee *tib *ank|*ankle *heel *mt5 *toe *ank|*ankle",
)
_LIMBS = "*collar *shoulder *arm *elbow *forearm *wrist *hand", "*hip *thigh *knee *shin *ankle *foot *toe"
_JOINT_CHAINS = (
    "pelvis spine spine2 spine3 t10 t8 chest neck head",
    f"neck|chest {_LIMBS[0]}",
    f"pelvis {_LIMBS[1]}",
)
_TRUNK = "lshoulder rshoulder rhip lhip lshoulder"  # for pose estimators that have no spine


def _named(markers: tuple[str, ...]) -> set[tuple[int, int]]:
    column = {marker_key(name): place for place, name in enumerate(markers)}
    found = all_landmarks(column)
    on_skin = places(found) is ON_SKIN or "lacromion" in found
    chains = _MARKER_CHAINS if on_skin else _JOINT_CHAINS if "pelvis" in found else (*_JOINT_CHAINS, _TRUNK)
    pairs: set[tuple[int, int]] = set()
    for template, side in product(chains, "lr"):
        links = [link.split("|") for link in template.replace("*", side).split()]
        named = [next((found[name] for name in link if name in found), []) for link in links]
        # Several joints of a spine may be one landmark, as Spine and Spine1 are. A limb hangs from the last.
        named[0] = named[0][-1:]
        chain = [column[key] for keys in named for key in (keys[:1] if on_skin else keys)]
        # Among markers, a few names of a chain are too little to draw it.
        if not on_skin or 2 * len(chain) > len(links):
            pairs |= {(min(pair), max(pair)) for pair in pairwise(chain) if pair[0] != pair[1]}
    return pairs


def looseness(frames: np.ndarray) -> np.ndarray:
    """Return (markers, markers): small for two markers that stay close together, at a fixed distance."""
    # Few frames are used, because each needs a (markers, markers) table of distances.
    poses = some_frames(frames, max(1, min(100, 2**22 // frames.shape[1] ** 2)))
    distances = np.sqrt(sum((axis[:, None] - axis[:, :, None]) ** 2 for axis in np.moveaxis(poses, 2, 0)))
    return distances.mean(0) + 8 * distances.std(0)


def bones(prepared: Prepared, index: int, frames: np.ndarray) -> list[tuple[int, int]]:
    """Return pairs of markers to join: the file's skeleton, or known chains and then rigid neighbours."""
    pairs = set(prepared.links(index)) or _named(prepared.layout.markers)
    count = frames.shape[1]
    cost = looseness(frames)
    cost[np.ix_(prepared.layout.torso, prepared.layout.torso)] /= 3  # keeps an arm from replacing the spine
    known = np.zeros((count, count), bool)
    for pair in pairs:
        known[pair] = True
    piece = connected_components(known, directed=False)[1]
    # To SciPy a cost near zero is no edge, so all are raised by one, which changes no spanning tree.
    tree = minimum_spanning_tree(1 + cost * (piece[:, None] != piece))
    joins = {(a, b) for a, b in zip(*tree.nonzero(), strict=True) if piece[a] != piece[b]}
    body = set(on_body(frames))
    return sorted((int(a), int(b)) for a, b in pairs | joins if {a, b} <= body)
