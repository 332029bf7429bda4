"""How C3D stores numbers: in blocks of 512 bytes, in the format of one of three processors."""

import numpy as np

BLOCK = 512
LAST_FRAME = 0xFFFF  # the header's frame numbers have 16 bits
INTEL, DEC, MIPS = 84, 85, 86
CURE = "open it in the lab's software and save it again, or export TRC"


def byte_order(processor: int) -> str:
    """Return the processor's byte order, as ``struct`` and NumPy write it."""
    return ">" if processor == MIPS else "<"


def as_floats(words: np.ndarray, processor: int) -> np.ndarray:
    """Return the floats that an array of 32-bit words encodes."""
    words = words.astype(np.uint32, copy=False)
    if processor != DEC:
        return words.view(np.float32)
    # A DEC float is an IEEE float with its halves swapped and an exponent larger by two.
    with np.errstate(all="ignore"):
        return (words << 16 | words >> 16).view(np.float32) / 4
