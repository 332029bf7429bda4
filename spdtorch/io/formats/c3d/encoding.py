"""How C3D stores numbers: in blocks of 512 bytes, in the format of one of three processors."""

import struct

import numpy as np

BLOCK = 512
LAST_FRAME = 0xFFFF  # the header's frame numbers have 16 bits
INTEL, DEC, MIPS = 84, 85, 86
CHAR, BYTE, INT, FLOAT = -1, 1, 2, 4  # a parameter's type, whose magnitude is its size in bytes
CURE = "open it in the lab's software and save it again, or export TRC"


def byte_order(processor: int) -> str:
    """Return the processor's byte order, as ``struct`` and NumPy write it."""
    return ">" if processor == MIPS else "<"


def chain_entry(name: bytes, group: int, body: bytes = b"") -> bytes:
    """Return a little-endian record of the parameter section: a parameter or, if ``group`` is negative, a group."""
    return struct.pack("bb", len(name), group) + name + struct.pack("<H", len(body) + 3) + body + b"\0"


def as_floats(words: np.ndarray, processor: int) -> np.ndarray:
    """Return the floats that an array of 32-bit words encodes."""
    words = words.astype(np.uint32, copy=False)
    if processor != DEC:
        return words.view(np.float32)
    # A DEC float is an IEEE float with its halves swapped and an exponent larger by two.
    with np.errstate(all="ignore"):
        return (words << 16 | words >> 16).view(np.float32) / 4
