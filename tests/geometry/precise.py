"""Every metric's textbook formulas in mpmath, for two matrices and a tangent vector at the second."""

from functools import cache

import mpmath as mp

T = mp.mpf(1) / 4  # how far a geodesic goes


@cache
def _eigen(entries):
    x = mp.matrix(entries)
    return mp.eigsy((x + x.T) / 2)


def eigen(x):
    return _eigen(tuple(map(tuple, x.tolist())))


def of(x, function):
    w, v = eigen(x)
    return v * mp.diag([function(value) for value in w]) * v.T


def entrywise(x, function):
    return mp.matrix([[function(i, j, x[i, j]) for j in range(x.cols)] for i in range(x.rows)])


def in_eigenbasis(x, h, slope):
    w, v = eigen(x)
    return v * entrywise(v.T * h * v, lambda i, j, entry: entry * slope(w[i], w[j])) * v.T


def trace(x):
    return sum(x[i, i] for i in range(x.rows))


def length(x):
    return mp.mnorm(x, "f")


def inverse(x):
    return of(x, lambda w: 1 / w)


def roots(x):
    return of(x, mp.sqrt), of(x, lambda w: 1 / mp.sqrt(w))


def log_slope(p, q):
    return 1 / p if p == q else mp.log(p / q) / (p - q)


def _flat(chart, back, push, lift, x, base, v, coordinates=lambda point: point):
    point, origin, pushed = chart(x), chart(base), push(v, base)
    return {
        "distance": length(point - origin),
        "geodesic": back(origin + T * (point - origin)),
        "log_map": lift(point - origin, base),
        "exp_map": back(origin + pushed),
        "transport": lift(pushed, x),
        "norm": length(pushed),
        "to_tangent": coordinates(point - origin),
    }


def euclid(*args):
    return _flat(lambda x: x, lambda x: x, lambda v, _: v, lambda v, _: v, *args)


def harmonic(*args):
    return _flat(inverse, inverse, lambda v, x: -inverse(x) * v * inverse(x), lambda v, x: -x * v * x, *args)


def logeuclid(x, base, v):
    return {"power mean": (T * roots(x)[0] + (1 - T) * roots(base)[0]) ** 2} | _flat(
        lambda x: of(x, mp.log),
        lambda x: of(x, mp.exp),
        lambda v, x: in_eigenbasis(x, v, log_slope),
        lambda v, x: in_eigenbasis(x, v, lambda p, q: 1 / log_slope(p, q)),
        x,
        base,
        v,
    )


def _of_cholesky(function, slope, undo, args):
    """A metric that is flat in the Cholesky factor, with a ``function`` of its diagonal."""

    def on_diagonal(x, change):
        return entrywise(x, lambda i, j, entry: change(i, entry) if i == j else entry)

    def back(point):
        factor = on_diagonal(point, lambda _, entry: undo(entry))
        return factor * factor.T

    def push(v, x):
        factor = mp.cholesky(x, 0)
        whitened = factor**-1 * v * factor.T**-1
        change = factor * entrywise(whitened, lambda i, j, entry: entry * (1 + mp.sign(i - j)) / 2)
        return on_diagonal(change, lambda i, entry: entry * slope(factor[i, i]))

    def lift(step, x):
        factor = mp.cholesky(x, 0)
        half = on_diagonal(step, lambda i, entry: entry / slope(factor[i, i])) * factor.T
        return half + half.T

    def coordinates(point):
        return on_diagonal((point + point.T) / mp.sqrt(2), lambda _, entry: entry / mp.sqrt(2))

    return _flat(
        lambda x: on_diagonal(mp.cholesky(x, 0), lambda _, entry: function(entry)),
        back,
        push,
        lift,
        *args,
        coordinates,
    )


def chol(*args):
    return _of_cholesky(lambda x: x, lambda _: 1, lambda x: x, args)


def logchol(*args):
    return _of_cholesky(mp.log, lambda x: 1 / x, mp.exp, args)


def _whitened(x, base):
    return roots(base)[1] * x * roots(base)[1]


def riemann(x, base, v):
    (root, inverse_root), whitened, step = roots(base), _whitened(x, base), _whitened(v, base)
    carry = root * of(whitened, mp.sqrt) * inverse_root
    return {
        "distance": length(of(whitened, mp.log)),
        "geodesic": root * of(whitened, lambda w: w**T) * root,
        "power mean": root * of(whitened, lambda w: (1 - T + T * mp.sqrt(w)) ** 2) * root,
        "log_map": root * of(whitened, mp.log) * root,
        "exp_map": root * of(step, mp.exp) * root,
        "transport": carry * v * carry.T,
        "norm": length(step),
        "to_tangent": of(whitened, mp.log),
    }


def wasserstein(x, base, v):
    root, inverse_root = roots(base)
    middle = of(root * x * root, mp.sqrt)
    eye = mp.eye(x.rows)
    change, step = (
        inverse_root * middle * inverse_root - eye,
        in_eigenbasis(base, v, lambda p, q: 1 / (p + q)),
    )
    return {
        "distance": mp.sqrt(trace(x + base - 2 * middle)),
        "geodesic": (eye + T * change) * base * (eye + T * change),
        "log_map": change * base + base * change,
        "exp_map": (eye + step) * base * (eye + step),
        "norm": mp.sqrt(trace(step * v) / 2),
    }


def thompson(x, base, v):
    w, steps = eigen(_whitened(x, base))[0], eigen(_whitened(v, base))[0]
    low, high, least, most = min(w), max(w), min(steps), max(steps)

    def secant(function, p, q, y):
        return function(p) * base + (function(q) - function(p)) / (q - p) * (y - p * base)

    return {
        "distance": max(mp.log(high), -mp.log(low)),
        "geodesic": secant(lambda w: w**T, low, high, x),
        "log_map": secant(mp.log, low, high, x),
        "exp_map": secant(mp.exp, least, most, v),
        "norm": max(most, -least),
    }


def logdet(x, base, _):
    return {"distance": mp.sqrt(sum(mp.log((1 + w) / 2 / mp.sqrt(w)) for w in eigen(_whitened(x, base))[0]))}


def kullback_sym(x, base, _):
    return {"distance": sum((w + 1 / w) / 2 - 1 for w in eigen(_whitened(x, base))[0])}


def kullback(x, base, _):
    return {"distance": sum(w - 1 - mp.log(w) for w in eigen(_whitened(x, base))[0]) / 2}
