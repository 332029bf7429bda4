"""With ``check=False`` nothing waits for a card up to n = 32, so a call can be captured in a CUDA graph."""

from functools import partial

import pytest
import torch

import spdtorch
from spdtorch import linalg
from tests.matrices import relative, spd, tensor

CALLS = {
    **{name: getattr(spdtorch, name) for name in ("logm", "expm", "sqrtm", "invsqrtm", "covariance")},
    "powm": partial(spdtorch.powm, p=-0.3),
    "powm by a tensor": lambda x, check: spdtorch.powm(x, x[:, 0, 0].real, check=check),
    "rtol": partial(spdtorch.invsqrtm, rtol=1e-6),
    "funm": partial(spdtorch.funm, f=torch.tanh),
    "rectify": partial(linalg.rectify, floor=0.1),
    "rectify by a tensor": lambda x, check: linalg.rectify(x, x[:, 0, 0].real / 2, check),
    "rectified_log": partial(linalg.rectified_log, floor=1e-30),
    "eigh": lambda x, check: spdtorch.eigh(x, check=check)[1],
    "generalised eigh": lambda x, check: spdtorch.eigh(x, x[0] + x[1], check)[0],
    "whiten": lambda x, check: spdtorch.whiten(x, x[0], check),
    "congruence": lambda x, check: spdtorch.congruence(x, x[0, :2], check),
    "pack": lambda x, check: linalg.unpack(linalg.pack(x)),
    "gram": lambda x, check: linalg.gram(x),
    "complex": lambda x, check: spdtorch.logm(x[:, :16, :16] + 0j, check=check).real,
}


@pytest.mark.parametrize("n", [3, 32])
@pytest.mark.parametrize("name", CALLS)
def test_forward_and_backward_can_be_captured(name, n, as_with_triton, dtype, device):
    if device.type != "cuda":
        pytest.skip("needs --device cuda")
    x = tensor(spd(n, 4, 10), device, dtype).requires_grad_()

    def step(check):
        y = CALLS[name](x, check=check)
        return CALLS[name](x.detach(), check=check), y, *torch.autograd.grad(y.sin().sum(), x)

    expected = step(True)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        results = step(False)
    if torch.backends.cuda.is_built():  # a simulated card has run it already
        graph.replay()
    for result, checked in zip(results, expected, strict=True):
        assert relative(result, checked) < 1e3 * torch.finfo(dtype).eps
