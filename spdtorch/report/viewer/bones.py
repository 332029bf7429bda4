"""The lines of a stick figure, for markers that come with no skeleton."""

from itertools import pairwise

import numpy as np
from scipy.sparse.csgraph import connected_components, minimum_spanning_tree

from spdtorch.io.names import marker_key
from spdtorch.motion import Prepared
from spdtorch.report.viewer.scene import on_body, some_frames

# Chains of Plug-in Gait (and CMU) markers, Kinect joints and BVH joints. A star stands for each side in
# turn, a bar separates alternatives, and an absent marker is stepped over.
_CHAINS = (
    "lfhd rfhd rbhd lbhd lfhd",
    "*bhd c7 *sho clav",
    "c7 t10 *psi|*bwt|sacr",
    "clav strn *asi|*fwt",
    "lasi|lfwt rasi|rfwt rpsi|rbwt|sacr lpsi|lbwt|sacr lasi|lfwt",
    "*sho *upa *elb *frm|*fra *wra *fin *wrb *wra",
    "*asi|*fwt *thi *kne *tib|*shn *ank *hee *mt5 *toe *ank",
    "head neck spineshoulder spinemid spinebase",
    "spineshoulder shoulder* elbow* wrist* hand*",
    "spinebase hip* knee* ankle* foot*",
    "hips chest chest2 chest3 chest4 neck head",
    "chest4|chest2|chest *collar *shoulder *elbow *wrist",
    "hips *hip *knee *ankle *toe",
    "hips spine spine1 spine2 neck head",
    "neck *arm *forearm *hand",
    "hips *upleg *leg *foot",
)


def _named(markers: tuple[str, ...]) -> set[tuple[int, int]]:
    places = {marker_key(name): place for place, name in enumerate(markers)}
    pairs: set[tuple[int, int]] = set()
    for template in _CHAINS:
        for side in ("l", "r", "left", "right"):
            links = [link.split("|") for link in template.replace("*", side).split()]
            found = [next((places[name] for name in link if name in places), None) for link in links]
            chain = [place for place in found if place is not None]
            # If only a few names match, that is a coincidence, or too little of the chain to draw.
            if 2 * len(chain) > len(links):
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
