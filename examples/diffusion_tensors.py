"""Smooth a diffusion-tensor image whose background is all zeros. The image is synthetic.

Each voxel becomes the log-Euclidean mean of its neighbours. A weight of zero leaves the background out.
"""

import torch
from torch.nn.functional import pad

import spdtorch

torch.manual_seed(0)
inside = torch.cartesian_prod(*[torch.linspace(-1, 1, 24)] * 3).norm(dim=1).view(24, 24, 24) < 0.9
fibre = torch.diag(torch.tensor([1.7e-3, 3e-4, 3e-4]))  # mm^2 / s
noise = 0.1 * torch.randn(24, 24, 24, 3, 3)
image = spdtorch.expm(spdtorch.logm(fibre) + noise + noise.mT) * inside[..., None, None]

offsets = torch.cartesian_prod(*[torch.arange(-1, 2)] * 3)
places = (inside.nonzero() + 1 + offsets[:, None]).unbind(-1)  # of the 27 neighbours, in the padded image
neighbours = pad(image, (0, 0, 0, 0, 1, 1, 1, 1, 1, 1))[places]
weights = (-offsets.square().sum(1, keepdim=True) / 2).exp() * pad(inside, (1,) * 6)[places]

smooth = torch.zeros_like(image)
smooth[inside] = spdtorch.mean(neighbours, "logeuclid", weights)

before, after = (spdtorch.distance(x[inside], fibre).mean() for x in (image, smooth))
print(f"Mean distance from the true tensor: {before:.2f} before, {after:.2f} after")
assert after < before / 3
