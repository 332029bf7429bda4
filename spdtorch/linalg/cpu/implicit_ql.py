"""The implicit QL iteration on many tridiagonal matrices at once, one in each SIMD lane.

One sweep is a chain of dependent square roots and divisions, so a single matrix leaves the processor idle.
Each lane works on its own unreduced block, and gets the result that it would get alone.
"""

from spdtorch.linalg.cpu import simd
from spdtorch.linalg.cpu.simd import Pointer, load_pair, store, where, width


@simd.routine
def sweep(d: Pointer, e: Pointer, n: int, first: int, givens: Pointer, span: Pointer) -> int:
    """Sweep each lane's topmost unreduced block, which starts no higher than row ``first``.

    Row ``i`` of ``givens`` gets the cosines and sines that mix rows ``i`` and ``i + 1``, and ``span`` each block's
    first and last row. Returns the first row that any lane swept, or ``n`` when all have converged.
    """
    lanes, eps = 2 * width(d), simd.epsilon(d)
    tiny = eps**4
    below = end_value = load_pair(d, (n - 1) * lanes, 0)
    zero = simd.zeros_like(below)
    top, bottom, end = zero + n, zero, zero + (n - 1)
    d0, d1, e0, g = zero, zero, zero + 1, zero
    for i in range(n - 2, first - 1, -1):
        here, off = load_pair(d, i * lanes, 0), load_pair(e, i * lanes, 0)
        coupled = off * off > abs(here * below) * (eps * eps / 4) + tiny
        # What has decoupled is set to zero, or it could couple again while another lane sweeps there.
        store(e, i * lanes, 0, where(coupled, off, 0))
        top, bottom, g = where(coupled, i, top), where(coupled, end, bottom), where(coupled, end_value, g)
        d0, d1, e0 = where(coupled, here, d0), where(coupled, below, d1), where(coupled, off, e0)
        end, end_value, below = where(coupled, end, i), where(coupled, end_value, here), here
    store(span, 0, 0, top)
    store(span, lanes, 0, bottom)
    highest, lowest = n, 0
    for lane in range(lanes):
        highest, lowest = min(highest, int(span[lane])), max(lowest, int(span[lanes + lane]))
    if highest == n:
        return n

    half_gap = (d1 - d0) * 0.5  # Wilkinson's shift
    g += e0 * e0 / (half_gap + simd.copysign(simd.sqrt(half_gap * half_gap + e0 * e0), half_gap)) - d0
    c, s, p = zero + 1, zero + 1, zero
    for i in range(lowest - 1, highest - 2, -1):
        active, closing = (top <= i) & (bottom > i), top == i + 1
        here, off = load_pair(d, i * lanes, 0), load_pair(e, i * lanes, 0)
        f, b = s * off, c * off
        squares = f * f + g * g
        radius = simd.sqrt(squares)
        regular = squares > tiny * eps  # else the bulge has vanished, and the rotation is the identity
        inverse = 1 / radius
        cosine, sine = where(regular, g * inverse, 1), where(regular, f * inverse, 0)
        store(givens, 2 * i * lanes, 0, cosine)
        store(givens, (2 * i + 1) * lanes, 0, sine)
        below = load_pair(d, (i + 1) * lanes, 0)
        shifted = below - p
        r = (here - shifted) * sine + (b + b) * cosine
        off_below = where(closing, g, load_pair(e, (i + 1) * lanes, 0))
        off_below = where(active, where(bottom == i + 1, 0, where(regular, radius, g)), off_below)
        store(e, (i + 1) * lanes, 0, off_below)
        store(d, (i + 1) * lanes, 0, where(active, shifted + sine * r, where(closing, shifted, below)))
        c, s = where(active, cosine, c), where(active, sine, s)
        p, g = where(active, sine * r, p), where(active, cosine * r - b, g)
    return highest


@simd.routine
def rotate(
    z: Pointer, n: int, stride: int, givens: Pointer, spans: Pointer, sweeps: int, packed: Pointer
) -> None:
    """Apply one lane's recorded sweeps to the rows of ``z``, a strip that fits the first-level cache at a time."""
    lanes = 2 * width(z)
    size = 2 * (n + 1) * lanes
    count = 0
    for k in range(sweeps):
        for i in range(int(spans[(2 * k + 1) * lanes]) - 1, int(spans[2 * k * lanes]) - 1, -1):
            cosine = k * size + 2 * i * lanes
            packed[count], packed[count + 1] = givens[cosine], givens[cosine + lanes]
            count += 2
    for j in range(0, n, lanes):
        count = 0
        for k in range(sweeps):
            top, bottom = int(spans[2 * k * lanes]), int(spans[(2 * k + 1) * lanes])
            if top < bottom:
                carried = load_pair(z, bottom * stride + j, 0)
                for i in range(bottom - 1, top - 1, -1):
                    c, s = simd.splat(packed, count, 0), simd.splat(packed, count + 1, 0)
                    row = load_pair(z, i * stride + j, 0)
                    store(z, (i + 1) * stride + j, 0, s * row + c * carried)
                    carried = simd.fma(-s, carried, c * row)
                    count += 2
                store(z, top * stride + j, 0, carried)
