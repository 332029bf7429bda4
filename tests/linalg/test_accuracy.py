"""Every public function and its gradient against mpmath, on the input that users bring.

An error is measured in each entry's own units, and may be eps times the condition at unit diagonal.
"""

from functools import cache, partial

import mpmath
import numpy as np
import pytest
import torch

import spdtorch
from spdtorch import congruence, covariance
from spdtorch.linalg import gram, pack, rectified_log, rectify, unpack
from spdtorch.linalg.backends import thresholds
from tests.families import DIGITS, FAMILIES, Precise, example, in_units, scales, unit_condition
from tests.matrices import EPS, array, precise, relative, rounded, sym, symmetric, tensor

TINY = 1e-30  # a floor below every eigenvalue
# The function, the same of a number, and the power of the units that its result is in.
FUNCTIONS = {
    "logm": (spdtorch.logm, mpmath.log, 0),
    "sqrtm": (spdtorch.sqrtm, mpmath.sqrt, 0.5),
    "invsqrtm": (spdtorch.invsqrtm, lambda w: w**-0.5, -0.5),
    "power": (partial(spdtorch.powm, p=0.3), lambda w: w**0.3, 0.3),
    "inverse": (partial(spdtorch.powm, p=-1), lambda w: 1 / w, -1),
    "truncated": (partial(spdtorch.invsqrtm, rtol=0), lambda w: w**-0.5, -0.5),
    "funm": (partial(spdtorch.funm, f=torch.log), mpmath.log, 0),
    "rectify": (partial(rectify, floor=TINY), lambda w: w, 1),
    "rectified_log": (partial(rectified_log, floor=TINY), mpmath.log, 0),
    "exp of log": (lambda x: spdtorch.expm(spdtorch.logm(x)), lambda w: w, 1),
    "by eigh": (partial(spdtorch.logm, method="eigh"), mpmath.log, 0),
    "by matmul": (partial(spdtorch.logm, method="matmul"), mpmath.log, 0),
}
SIZES = [2, 9]


def sizes_of(x, power):
    """The size of each entry of ``x ** power``: it falls as the units of its row and its column part."""
    own = np.diag(x)
    return scales(x) ** power * (np.minimum.outer(own, own) / np.maximum.outer(own, own)) ** (
        (1 - abs(power)) / 2
    )


def assert_close(found, expected, sizes, x, dtype, what="", slack=1):
    error = np.abs((array(found) - expected) / sizes).max() / np.abs(expected / sizes).max()
    assert error < slack * 30 * EPS[dtype] * (unit_condition(x) + len(x) + 30), what


@cache
def expectations(family, n, narrow, name):
    """A matrix, weights in the units that make a loss of size 1, the function's value and that loss's gradient."""
    exact, (_, scalar, power) = example(family, n, narrow), FUNCTIONS[name]
    weights = (
        (symmetric(n)[0] / scales(exact.x) ** power).astype(np.float32 if narrow else float).astype(float)
    )
    return exact.x, weights, exact.function(scalar), exact.derivative(scalar, weights)


def enlarged(expected, power, size):
    """`expectations` for the Kronecker product with a matrix of whole numbers, which is dense and as hard.

    The power of such a product is the product of the powers, so mpmath gives the answer at any size.
    """
    (x, weights, value, gradient), other = expected, FAMILIES["integers"](size, 1)
    other /= 2 ** np.round(np.log2(other.max()))
    w, v = np.linalg.eigh(other)
    raised = v * w**power @ v.T
    value = np.kron(value, raised) + (power == 0) * np.kron(np.eye(len(x)), v * np.log(w) @ v.T)
    return np.kron(x, other), np.kron(weights, other), value, np.kron(gradient, raised)


def check(name, family, expected, dtype, device):
    (function, _, power), (x, weights, value, gradient) = FUNCTIONS[name], expected
    leaf = tensor(x, device, dtype).requires_grad_()
    for given in (leaf.detach(), leaf):
        result = function(given)
        assert_close(result, value, sizes_of(x, power), x, dtype, name)
    result.backward(tensor(weights, device, dtype))
    near_ties = name in ("funm", "truncated") and family == "clusters"  # they have two thirds of the digits
    slack = EPS[dtype] ** (-1 / 3) if near_ties else 1
    assert_close(leaf.grad, gradient, 1 / scales(x), x, dtype, name, slack)


@pytest.mark.parametrize("family", FAMILIES)
def test_every_function_and_its_gradient(family, backend, dtype, device):
    for n in SIZES:
        for name in FUNCTIONS:
            check(name, family, expectations(family, n, dtype is torch.float32, name), dtype, device)


ORDERS = {order for name, order in vars(thresholds).items() if name.endswith("_ORDER") and 8 < order < 600}


@pytest.mark.parametrize("n", sorted({4 * side for n in ORDERS for side in ((n - 1) // 4, n // 4 + 1)}))
def test_on_both_sides_of_each_threshold(n, dtype, device):
    for family in FAMILIES if n < 150 else ["three_units"]:
        for name in FUNCTIONS if n < 100 else ["logm", "power", "exp of log"]:
            small = expectations(family, 4, dtype is torch.float32, name)
            check(name, family, enlarged(small, FUNCTIONS[name][2], n // 4), dtype, device)


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("n", [9, thresholds.LANE_ORDER // 2 + 1])
def test_complex_matrices(n, family, dtype, bare_device):
    """Turning each feature's phase changes a matrix and its functions alike."""
    exact, phases = example(family, n, dtype is torch.float32), np.exp(1j * np.arange(n))
    turn, x = np.outer(phases, phases.conj()), exact.x
    z = torch.tensor(x * turn, dtype=dtype.to_complex(), device=bare_device)
    w, v = spdtorch.eigh(z)
    assert_close(w, values := np.array(exact.w, float).ravel(), values, x, dtype)
    for log in (spdtorch.logm(z), (v * w.log()) @ v.mT.conj_physical()):
        error = np.abs(log.cpu().numpy() - exact.function(mpmath.log) * turn) / sizes_of(x, 0)
        assert error.max() < 1e3 * EPS[dtype] * unit_condition(x)


@pytest.mark.parametrize("low", [-700, -1e6, -1e30])
def test_exp_beside_a_hugely_negative_eigenvalue(low, backend, dtype, device):
    x = tensor(np.diag([1, 0, low]), device, dtype).requires_grad_()
    np.testing.assert_allclose(array(y := spdtorch.expm(x)), np.diag([np.e, 1, 0]), atol=2e3 * EPS[dtype])
    np.testing.assert_allclose(array(torch.autograd.grad(y.trace(), x)[0]), array(y), atol=2e3 * EPS[dtype])


def test_exp_restores_a_single_small_channel(backend, device):
    x = np.stack([in_units([1] * 8 + [1e-12])(9, seed) for seed in range(8)])
    np.testing.assert_allclose(array(spdtorch.expm(spdtorch.logm(tensor(x, device)))), x, rtol=1e-8)


@pytest.mark.parametrize("family", FAMILIES)
def test_exp_of_a_log_and_its_gradient(family, backend, dtype, device):
    for n in SIZES:
        x = example(family, n, dtype is torch.float32)
        log = tensor(x.function(mpmath.log), device, dtype).requires_grad_()
        exact, units = Precise(array(log)), scales(x.x)
        weights = tensor(symmetric(n)[0] / units, device, dtype)
        for given in (log.detach(), log):
            result = spdtorch.expm(given)
            assert_close(result, exact.function(mpmath.exp), units, np.eye(n), dtype, slack=10)
        result.backward(weights)
        expected = exact.derivative(mpmath.exp, array(weights))
        assert_close(log.grad, expected, 1 / sizes_of(x.x, 0), np.eye(n), dtype, slack=10)


@pytest.mark.parametrize("family", FAMILIES)
def test_whitening_and_eigenvalues(family, backend, dtype, device):
    for n in SIZES:
        exact = example(family, n, dtype is torch.float32)
        x, base = exact.x, tensor(exact.x, device, dtype).requires_grad_()
        weights, root = symmetric(n)[0], exact.function(lambda w: w**-0.5)
        white = spdtorch.whiten(base.detach(), base)
        assert_close(white, np.eye(n), 1, x, dtype)
        (gradient,) = torch.autograd.grad(white, base, tensor(weights, device, dtype))
        expected = exact.derivative(lambda w: w**-0.5, 2 * sym(weights @ exact.function(mpmath.sqrt)))
        assert_close(gradient, expected, 1 / scales(x), x, dtype)

        w, v = spdtorch.eigh(base)
        assert_close(w, values := np.array(exact.w, float).ravel(), values, x, dtype)
        assert_close((v * w.rsqrt()) @ v.mT, root, sizes_of(x, -0.5), x, dtype)
        (gradient,) = torch.autograd.grad(w.log().sum(), base)
        assert_close(gradient, exact.function(lambda w: 1 / w), 1 / scales(x), x, dtype)


@pytest.mark.parametrize("family", FAMILIES)
def test_products_and_covariances(family, dtype, device):
    """Each call is ``frames^T middle frames``, for frames whose covariance is the family's matrix."""
    x, count = example(family, 9, dtype is torch.float32).x, 40
    frames = np.random.default_rng(0).normal(size=(count, 9)) @ np.linalg.cholesky(x).T + np.diag(x) ** 0.5
    leaf = tensor(frames, device, dtype).requires_grad_()
    weights, eye = tensor(symmetric(9)[0] / scales(x), device, dtype), np.eye(count)
    band = 2 * eye + np.eye(count, k=1) + np.eye(count, k=-1)
    for function, middle in (
        (covariance, (eye - 1 / count) / (count - 1)),
        (lambda frames: unpack(pack(gram(frames.mT))), eye),
        (lambda frames: congruence(tensor(band, device, dtype), frames.mT), band),
    ):
        with mpmath.workdps(DIGITS):
            half = precise(middle) * precise(array(leaf))
            value, gradient = (
                rounded(half.T * precise(array(leaf))),
                rounded(2 * half * precise(array(weights))),
            )
        for given in (leaf.detach(), leaf):
            assert_close(result := function(given), value, scales(x), eye, dtype)
        (found,) = torch.autograd.grad(result, leaf, weights)
        assert_close(found, gradient, np.diag(x) ** -0.5, eye, dtype)


@pytest.mark.parametrize("family", FAMILIES)
def test_points_around_a_centre(family, device):
    """They are ``root exp(v) root``. Those that come in opposite pairs have the centre for their median."""
    exact, steps = example(family, 9), symmetric(9, 2) / 4
    x, root, eye = exact.x, exact.function(mpmath.sqrt), np.eye(9)
    centre, weights = tensor(x, device), symmetric(9, seed=1)[0] / scales(x)

    def around(y):
        with mpmath.workdps(DIGITS):
            return rounded(precise(root) * precise(y) * precise(root))

    points = [around(Precise(step).function(mpmath.exp)) for step in (*steps, *-steps)]
    step = tensor(steps[0], device).requires_grad_()
    point = spdtorch.from_tangent(pack(sym(step)), centre, "riemann")
    assert_close(point, points[0], scales(x), x, torch.float64)
    (gradient,) = torch.autograd.grad(point, step, tensor(weights, device))
    assert_close(gradient, Precise(steps[0]).derivative(mpmath.exp, around(weights)), 1, x, torch.float64)

    def sample(mean):
        torch.manual_seed(0)
        return spdtorch.sample(mean, 0.3, 1, metric="riemann")[0]

    assert_close(sample(centre), around(array(sample(tensor(eye, device)))), scales(x), x, torch.float64)

    # The median follows a congruence, so its derivative by one at the identity is the centre's.
    w, tol = tensor(eye, device).requires_grad_(), max(1e-10, 30 * EPS[torch.float64] * unit_condition(x))
    median = spdtorch.median(congruence(tensor(points, device), w), "riemann", tol=tol)
    assert_close(median, x, scales(x), x, torch.float64, slack=1e4)
    (gradient,) = torch.autograd.grad(median, w, tensor(weights, device))
    assert_close(gradient, 2 * weights @ x, scales(x) / np.diag(x)[:, None], x, torch.float64, slack=1e4)


@pytest.mark.parametrize("first", FAMILIES)
@pytest.mark.parametrize("second", ["three_units", "integers"])
def test_generalised_eigenvalues_in_unlike_units(first, second, backend, device):
    a, b = FAMILIES[first](9, 0), FAMILIES[second](9, 1)
    with mpmath.workdps(2 * DIGITS):
        inverse = mpmath.inverse(mpmath.cholesky(precise(b)))
        values = rounded(mpmath.eigsy(inverse * precise(a) * inverse.T, eigvals_only=True))[:, 0]
    x, base = tensor(a, device).requires_grad_(), tensor(b, device).requires_grad_()
    w = spdtorch.eigh(x, base)[0]
    assert_close(w, values, values, a, torch.float64)
    assert_close(spdtorch.eigh(x.detach() + 0j, base.detach())[0], values, values, a, torch.float64)
    gradients = torch.autograd.grad(w.log().sum(), (x, base))  # of log det x - log det base
    for gradient, matrix, sign in zip(gradients, (a, b), (1, -1), strict=True):
        expected = sign * Precise(matrix).function(lambda w: 1 / w)
        assert_close(gradient, expected, 1 / scales(matrix), a, torch.float64)


@pytest.mark.parametrize("method", ["auto", "eigh", "matmul"])
@pytest.mark.parametrize("units", [[1], [1, 1e-4], [1, 1e-4, 0]])
def test_the_root_of_a_singular_matrix(units, method, backend, dtype, device):
    """With fewer frames than features, in mixed units, and with dead channels."""
    frames = np.random.default_rng(0).normal(size=(4, 9, 5)) * np.resize(units, 9)[:, None]
    leaf = tensor(frames, device, dtype).requires_grad_()
    root = spdtorch.sqrtm(leaf @ leaf.mT, method=method)
    u, values, vt = np.linalg.svd(array(leaf), full_matrices=False)
    assert relative(root, u * values[:, None] @ u.mT) < 100 * EPS[dtype]
    lengths = np.linalg.norm(frames, axis=-1, keepdims=True) + 1e-100
    assert (
        np.abs((array(root) @ array(root) - frames @ frames.mT) / lengths / lengths.mT).max()
        < 300 * EPS[dtype]
    )
    root.diagonal(0, -2, -1).sum().backward()  # the nuclear norm of the frames
    assert relative(leaf.grad, u @ vt) < 1e-2 * EPS[dtype] ** 0.3


def test_one_matrix_in_mixed_units_leaves_the_batch_alone_and_is_still_checked(device):
    x = tensor(np.stack([FAMILIES[name](6, 0) for name in ("integers", "three_units", "clusters")]), device)
    assert relative(spdtorch.logm(x), torch.stack([spdtorch.logm(one) for one in x])) < 1e-14
    with spdtorch.memory_budget(1000):
        assert relative(spdtorch.logm(x.repeat(3, 1, 1))[7], spdtorch.logm(x[1])) < 1e-14
    if x.is_cpu:
        assert torch.equal(spdtorch.logm(x, check=False), spdtorch.logm(x))
    x[1, 0, 1] += 1e3
    with pytest.raises(spdtorch.MatrixError, match="matrix 1 is not symmetric"):
        spdtorch.logm(x)


@pytest.mark.parametrize("function", [rectified_log, lambda x, floor: spdtorch.logm(rectify(x, floor))])
@pytest.mark.parametrize("n", [6, thresholds.RECTIFY_TRIAL_ORDER])
def test_a_floor_that_has_risen_is_part_of_the_gradient(function, n, device):
    """Scaling a singular matrix scales its floor too, so that every eigenvalue's log grows alike."""
    frames = tensor(np.random.default_rng(0).normal(size=(3, n, n // 2)), device)
    for unit in (1e-6, 1e6):
        log_scale = tensor(np.log(unit), device).requires_grad_()
        trace = function(log_scale.exp() * (frames @ frames.mT), 1e-100).diagonal(0, -2, -1).sum()
        assert torch.autograd.grad(trace, log_scale)[0].item() == pytest.approx(3 * n, rel=0.05)
