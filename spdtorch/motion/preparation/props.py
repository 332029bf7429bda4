"""Finding markers that stand in the room, such as those on starting blocks, among a person's own."""

import numpy as np

from spdtorch.motion.body.torso import radius
from spdtorch.motion.preparation.person import Person

_SAMPLES = 16  # frames that are looked at
_FIXED = 0.1  # how far a fixed marker may shake, in torso radii: about 2 cm


def find_props(frames: np.ndarray, pose: np.ndarray, person: Person) -> tuple[int, ...]:
    """Return the markers that stay put while the torso moves, and are at some time out of the body's reach.

    A planted foot is neither: its name is a body part's, or other markers link it to the body.
    """
    torso = list(person.layout.torso)
    if not torso or not person.unrecognised.any():
        return ()
    sample = person.take(frames[:: max(1, len(frames) // _SAMPLES)])
    size = radius(pose[torso])
    fixed = (np.fmax.reduce(sample) - np.fmin.reduce(sample)).max(axis=1) < _FIXED * size
    outside = fixed & person.unrecognised
    if not outside.any() or fixed[torso].all():
        return ()
    while outside.any():
        body = sample[:, ~outside]
        # No two neighbours on a body are further apart than a good half of its length.
        extent = np.fmax.reduce(body, axis=1) - np.fmin.reduce(body, axis=1)
        reach = max(0.6 * np.fmax.reduce(np.linalg.norm(extent, axis=1)), 3 * size)
        linked = [
            marker
            for marker in np.flatnonzero(outside)
            if not (np.fmin.reduce(np.linalg.norm(body - sample[:, marker, None], axis=2), 1) > reach).any()
        ]
        if not linked:
            break
        outside[linked] = False
    return tuple(np.flatnonzero(outside).tolist())
