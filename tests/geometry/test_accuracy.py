"""Every function under every metric, and its gradients, against mpmath on hard but ordinary matrices.

mpmath is too slow for large matrices. So those are copies of a 6 x 6 pair, mixed by rotations that round nothing.
"""

from functools import cache

import mpmath
import numpy as np
import pytest
import torch
from scipy.linalg import block_diag, hadamard

import spdtorch
from spdtorch.geometry import METRICS, get_metric
from spdtorch.linalg import unpack
from tests.families import FAMILIES, FAMILIES_32, scales, unit_condition
from tests.geometry import precise as oracles
from tests.matrices import EPS, array, precise, relative, sym, symmetric, tensor

N, DIGITS = 6, 130
CASES = {  # the family, whether the two matrices share their units, and the dtype
    **{name: (family, True, torch.float64) for name, family in FAMILIES.items()},
    "unlike_units": (FAMILIES["three_units"], False, torch.float64),
    "ridge_32": (FAMILIES_32["ridge"], True, torch.float32),
    "two_units_32": (FAMILIES_32["two_units"], True, torch.float32),
}
CALLS = {
    "distance": lambda x, base, v, metric: spdtorch.distance(x, base, metric),
    "pairwise_distance": lambda x, base, v, metric: spdtorch.pairwise_distance(x[None], base[None], metric)[
        0, 0
    ],
    "geodesic": lambda x, base, v, metric: spdtorch.geodesic(base, x, 0.25, metric),
    "mean": lambda x, base, v, metric: spdtorch.mean(torch.stack([base, x]), metric, [3, 1], tol=1e-10 * N),
    "power mean": lambda x, base, v, metric: spdtorch.mean(
        torch.stack([base, x]), metric, [3, 1], power=0.5, tol=1e-10 * N
    ),
    "log_map": lambda x, base, v, metric: spdtorch.log_map(x, base, metric),
    "exp_map": lambda x, base, v, metric: spdtorch.exp_map(v, base, metric),
    "transport": lambda x, base, v, metric: spdtorch.transport(v, base, x, metric),
    "norm": lambda x, base, v, metric: spdtorch.norm(v, base, metric),
    "inner": lambda x, base, v, metric: spdtorch.inner(v, v.clone(), base, metric).sqrt(),
    "kernel": lambda x, base, v, metric: spdtorch.kernel(x[None], metric=metric, base=base)[0, 0].sqrt(),
    "to_tangent": lambda x, base, v, metric: unpack(spdtorch.to_tangent(x, base, metric)),
}
SAME_AS = {"pairwise_distance": "distance", "mean": "geodesic", "inner": "norm", "kernel": "distance"}


@cache
def inputs(case):
    """Two matrices, a tangent vector at the second, and a direction in which to move each of the two."""
    family, shared, dtype = CASES[case]
    x, base = family(N, 1), family(N, 2)
    if shared and "units" in case:
        base = base / scales(base) * scales(x)
    factor = np.linalg.cholesky(base)
    v = sym(factor @ symmetric(N, seed=3)[0] @ factor.T) / 10
    x, base, v = (array(tensor(each, dtype=dtype)) for each in (x, base, v))
    return x, base, v, symmetric(N, seed=4)[0] * scales(x), symmetric(N, seed=5)[0] * scales(base)


@cache
def expected(case, metric):
    """Each function's value, and its derivatives in the two directions."""

    def rounded(y):
        return np.array(y.tolist() if isinstance(y, mpmath.matrix) else y, float)

    with mpmath.workdps(DIGITS):
        (x, base, v, dx, dbase), h = map(precise, inputs(case)), mpmath.mpf(10) ** -45
        oracle = getattr(oracles, metric)
        here, *moved = oracle(x, base, v), oracle(x + h * dx, base, v), oracle(x, base + h * dbase, v)
        return {k: [rounded(y), *(rounded((there[k] - y) / h) for there in moved)] for k, y in here.items()}


def enlarger(copies, rotate):
    """Return a map that keeps products, and so the results of every function, exactly."""
    rng = np.random.default_rng(copies)
    turns = [
        np.kron(np.eye(copies // 4), hadamard(4) / 2)[rng.permutation(copies)]
        if rotate and row % 2
        else np.eye(copies)
        for row in range(N)
    ]
    return lambda x: block_diag(*turns) @ np.kron(x, np.eye(copies)) @ block_diag(*turns).T


def lost_digits(case, metric, name):
    """The power of the condition that a value, a gradient by ``x`` and a gradient by ``base`` are sensitive to."""
    if metric == "harmonic" and name not in ("distance", "pairwise_distance", "kernel"):
        return 2, 2, 2  # its chart inverts, and its maps invert again
    return 1, 1, 1 if name in ("distance", "pairwise_distance", "exp_map", "norm", "inner") else 1.5


def hold(case, metric, name, copies, device):
    (x, base, v, *directions), dtype = inputs(case), CASES[case][2]
    value, *slopes = expected(case, metric)[SAME_AS.get(name, name)]
    large = enlarger(copies, rotate=copies > 1 and "chol" not in metric)
    given = [tensor(large(each), device, dtype) for each in (x, base, v)]
    plain = CALLS[name](*given, metric)
    result = CALLS[name](given[0].requires_grad_(), given[1].requires_grad_(), given[2], metric)
    if value.ndim:  # each entry is judged at the scale of its row and column
        scale = {"to_tangent": np.ones((N, N)), "log_map": scales(base), "transport": scales(x)}.get(name)
        scale = scales(np.abs(value)) if scale is None else scale
        scale = scale * np.abs(value / scale).max()
        probe = symmetric(N, seed=7)[0] / scale
        slopes, probe = [copies * (probe * slope).sum() for slope in slopes], large(probe)
        value, scale = large(value), np.kron(scale, np.ones((copies, copies)))
    else:
        growth = copies ** (1 if get_metric(metric).is_divergence else 0.5 * get_metric(metric).is_additive)
        slopes, value = [slope / value for slope in slopes], growth * value
        scale, probe = value, 1 / value
    errors = [max(np.abs((array(y) - value) / scale).max() for y in (plain, result))]
    gradients = torch.autograd.grad((result * tensor(probe, device)).sum(), given[:2], materialize_grads=True)
    for gradient, at, direction, slope in zip(
        map(array, gradients), (x, base), directions, slopes, strict=True
    ):
        size = np.linalg.norm(gradient * scales(large(at))) * copies**0.5
        errors.append(abs((gradient * large(direction)).sum() - slope) / max(size, 1e-300))
    condition = max(unit_condition(x), unit_condition(base))
    floor = 1e-9 if "mean" not in name else 1e-4 if (case, metric) == ("three_units", "wasserstein") else 1e-7
    if (case, metric) == ("unlike_units", "wasserstein"):
        floor = 1e-8  # the eight digits that the manual promises
    limits = [floor + 100 * EPS[dtype] * condition**power for power in lost_digits(case, metric, name)]
    return [f"{name}: {errors} over {limits}"] if not all(np.less(errors, limits)) else []


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("case", CASES)
def test_values_and_gradients(case, metric, device):
    names = [name for name in CALLS if SAME_AS.get(name, name) in expected(case, metric)]
    if not get_metric(metric).defines("inner"):
        names = [name for name in names if name not in ("inner", "kernel")]
    if case == "unlike_units" and not get_metric(metric).defines("closed_mean"):
        names = [name for name in names if "mean" not in name]  # it may be refused, as tested below
    past_every_threshold = case in ("ridge", "three_units") and metric in ("riemann", "wasserstein", "logdet")
    sizes = (1, 4, 12) if past_every_threshold else (1, 4)
    assert [
        (copies, fault)
        for copies in sizes
        for name in names
        for fault in hold(case, metric, name, copies, device)
    ] == []


@pytest.mark.parametrize("metric", ["riemann", "thompson"])
def test_a_mean_of_matrices_in_unlike_units_is_right_or_refused(metric, device):
    x, base, *_ = inputs("unlike_units")
    try:
        result = spdtorch.mean(tensor([base, x], device), metric, [3, 1])
    except spdtorch.ConvergenceError:
        return
    value = expected("unlike_units", metric)["geodesic"][0]
    assert np.abs((array(result) - value) / scales(value)).max() < 1e-6


@pytest.mark.parametrize("metric", [name for name in METRICS if get_metric(name).defines("geodesic")])
@pytest.mark.parametrize("copies", [1, 4])
def test_coordinates_in_mixed_units_lead_back(metric, copies, device):
    x, base = (tensor(enlarger(copies, copies > 1)(each), device) for each in inputs("three_units")[:2])
    for point in (x, base):
        result = spdtorch.from_tangent(spdtorch.to_tangent(point, base, metric), base, metric)
        assert np.abs(array(result - point) / scales(array(point))).max() < 1e-10


@pytest.mark.parametrize("metric", ["riemann", "wasserstein", "logdet", "thompson"])
@pytest.mark.parametrize("average", [spdtorch.mean, spdtorch.median])
def test_the_small_units_of_an_iterative_average_converge_too(average, metric, device):
    if average is spdtorch.median and not get_metric(metric).defines("inner"):
        return
    units = scales(inputs("two_units")[0])
    x = tensor([(FAMILIES["ridge"](N, seed) + np.eye(N) / 30) * units for seed in range(5)], device)
    result, fixed_point = average(x, metric), average(x, metric, steps=150)
    assert relative(array(result) / units, array(fixed_point) / units) < 1e-6


@pytest.mark.parametrize("metric", ["riemann", "wasserstein"])
@pytest.mark.parametrize("case", ["ridge", "two_units"])
@pytest.mark.parametrize("copies", [1, 4])
def test_a_distance_s_gradient_is_as_accurate_as_singular_values_give(metric, case, copies, device):
    def by_first(a, b):
        (root, inverse_root), b = oracles.roots(precise(a)), precise(b)
        if metric == "riemann":
            return -2 * inverse_root * oracles.of(inverse_root * b * inverse_root, mpmath.log) * inverse_root
        return mpmath.eye(N) - inverse_root * oracles.of(root * b * root, mpmath.sqrt) * inverse_root

    pair, large = inputs(case)[:2], enlarger(copies, copies > 1)
    with mpmath.workdps(DIGITS):
        exact = [large(np.array(by_first(*order).tolist(), float)) for order in (pair, pair[::-1])]
    given = [tensor(large(each), device).requires_grad_() for each in pair]
    for gradients in (
        torch.autograd.grad(spdtorch.distance(*given, metric, squared=True), given),
        torch.func.grad(spdtorch.distance, (0, 1))(*given, metric, squared=True),
    ):
        assert max(map(relative, gradients, exact)) < (2e-6 if case == "ridge" else 1e-13)
