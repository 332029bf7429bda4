import numpy as np
import pytest
import torch
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from sklearn.covariance import ledoit_wolf, oas

from spdtorch import MatrixError, OptionError, covariance, memory_budget
from tests.matrices import EPS, array, relative, tensor


def frames(*shape):
    rng = np.random.default_rng(0)
    return rng.normal(size=shape) * rng.uniform(0.3, 3, shape[-1]) + rng.normal(size=shape[-1])


def oracle(sequences):
    return np.stack([np.atleast_2d(np.cov(sequence.T)) for sequence in sequences])


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.lists(st.integers(2, 300), min_size=1, max_size=9), st.integers(1, 70))
def test_lengths_masks_and_lists_agree_with_numpy(backend, dtype, device, lengths, n):
    x = tensor(frames(len(lengths), max(lengths), n), device, dtype)
    assert relative(covariance(x), oracle(array(x))) < 20 * EPS[dtype]
    sequences = [sequence[:length] for sequence, length in zip(x, lengths, strict=True)]
    expected = oracle(map(array, sequences))
    mask = torch.arange(x.shape[1], device=device) < torch.tensor(lengths, device=device)[:, None]
    x[~mask] = torch.nan
    for result in (covariance(x, lengths), covariance(x.flip(1), mask=mask.flip(1)), covariance(sequences)):
        assert torch.equal(result, result.mT)
        assert result.dtype == dtype
        assert relative(result, expected) < 20 * EPS[dtype]


@pytest.mark.parametrize("batch", [(), (3,), (2, 2)])
def test_windows(batch, backend, device):
    x = frames(*batch, 50, 4)
    expected = np.stack(
        [oracle(row[start : start + 12] for start in range(0, 39, 5)) for row in x.reshape(-1, 50, 4)]
    )
    mask = torch.ones(x.shape[:-1], dtype=torch.bool, device=device)
    with memory_budget(20_000):
        for options in ({}, {"mask": mask}):
            result = covariance(tensor(x, device), window=12, step=5, **options)
            np.testing.assert_allclose(array(result), expected.reshape(*batch, 8, 4, 4), atol=1e-12)


@pytest.mark.parametrize(("name", "estimator"), [("ledoit_wolf", ledoit_wolf), ("oas", oas)])
def test_shrinkage_agrees_with_scikit_learn(name, estimator, backend, device):
    x, lengths = frames(3, 60, 9), [4, 25, 60]
    expected = np.stack(
        [estimator(row[:size])[0] * size / (size - 1) for row, size in zip(x, lengths, strict=True)]
    )
    assert relative(covariance(tensor(x, device), lengths, shrinkage=name), expected) < 1e-13
    sequences = [
        tensor(1e12 * row[:size], device, torch.float32) for row, size in zip(x, lengths, strict=True)
    ]
    assert relative(covariance(sequences, shrinkage=name), 1e24 * expected) < 1e-5
    assert not covariance(tensor(np.ones((5, 2)), device), shrinkage=name).any()


def test_fixed_shrinkage(backend, device):
    x = tensor([[1, 0], [-1, 0], [0, 0]], device)
    assert covariance(x, shrinkage=0.5).tolist() == [[0.75, 0], [0, 0.25]]


def test_a_large_mean_costs_no_accuracy(backend, dtype, device):
    x = tensor(frames(2, 5000, 5) + 0.01 / EPS[dtype], device, dtype)
    assert relative(covariance(x), oracle(array(x) - array(x)[:, :1])) < 50 * EPS[dtype]


@pytest.mark.parametrize("shrinkage", [None, "oas", "ledoit_wolf"])
def test_derivatives_ignore_the_padding(shrinkage, device):
    x = tensor(frames(2, 12, 3), device)
    x[0, 9:] = torch.nan
    lengths = torch.tensor([9, 12], device=device)

    def function(x, lengths=lengths):
        return covariance(x, lengths, shrinkage=shrinkage)

    torch.testing.assert_close(torch.func.vmap(function)(x, lengths), function(x))
    assert torch.autograd.gradcheck(function, x.requires_grad_(), check_forward_ad=True)


def test_an_empty_batch(backend, device):
    assert covariance(torch.zeros(0, 5, 3, device=device)).shape == (0, 3, 3)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"lengths": [5, 1]}, "at least 2 frames.*index 1"),
        ({"lengths": [6, 2]}, "exceed.*index 0"),
        ({"lengths": [5]}, "one for each sequence"),
        ({"mask": torch.eye(2, 5).bool()}, "at least 2 frames"),
        ({"mask": torch.ones(2, 5)}, "booleans"),
        ({"window": 6}, "window"),
        ({"step": 2}, "window"),
        ({"shrinkage": "lw"}, "ledoit_wolf"),
        ({"shrinkage": 1.5}, "ledoit_wolf"),
    ],
)
def test_bad_arguments(options, message, backend):
    with pytest.raises(OptionError, match=message):
        covariance(torch.zeros(2, 5, 3), **options)


def test_values_that_are_not_finite_are_refused(backend):
    x = tensor(frames(3, 9, 4))
    x[2, 4, 1] = torch.nan
    with pytest.raises(MatrixError, match="matrix 2 is not finite"):
        covariance(x)
