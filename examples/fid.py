"""The Fréchet inception distance as a loss. The features are synthetic; yours come from an Inception network.

It adds the squared gap between two sets' means to the squared ``wasserstein`` distance between their covariances,
and has a gradient even with fewer samples than features.
"""

import torch

import spdtorch


def fid(real: torch.Tensor, fake: torch.Tensor) -> torch.Tensor:
    covariances = spdtorch.covariance(real), spdtorch.covariance(fake)
    spread = spdtorch.distance(*covariances, "wasserstein", squared=True)
    return (real.mean(0) - fake.mean(0)).square().sum() + spread


torch.manual_seed(0)
real = torch.randn(49, 64)
fake = (real + 1).requires_grad_()
loss = fid(real, fake)
loss.backward()
print(f"FID of synthetic features that differ by 1 in each of 64 means: {loss:.2f}")
assert abs(loss - 64) < 1e-3
assert fake.grad is not None and torch.allclose(fake.grad, torch.tensor(2 / 49), atol=1e-4)
