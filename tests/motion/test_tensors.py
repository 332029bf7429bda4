"""Descriptors of tensors: on their device, and differentiable."""

import numpy as np
import pytest
import torch

from spdtorch.motion import Cleaning, prepare
from spdtorch.motion.descriptor import Descriptor, Moments, Views
from spdtorch.synthetic import Walkers

CASES = [
    (Descriptor, {}),
    (Descriptor, {"frame": "follow", "axes": "pca"}),
    (Descriptor, {"cleaning": Cleaning(lowpass=6)}),
    (Descriptor, {"cleaning": Cleaning(skeleton="common")}),
    (Moments, {"frame": "lab", "scale": False}),
    (Views, {"matrix_markers": 4}),
]


@pytest.fixture(scope="module")
def takes():
    """Three synthetic walks of unequal length, with a short gap, a long gap, a spike and empty first frames."""
    prepared = prepare(Walkers(3))
    clips = [prepared.frames(i)[:length].astype(float) for i, length in enumerate((200, 230, 120))]
    clips[0][20:25, 7] = clips[1][90:140] = clips[2][:3] = np.nan
    clips[0][60, 9] += 500
    return clips, {"markers": prepared.layout.markers, "rate": 120}


@pytest.mark.parametrize(("kind", "options"), CASES)
def test_values_and_gradients_match_those_of_arrays(takes, kind, options, device):
    clips, about = takes
    descriptor, random = kind(**about, **options).fit(clips), np.random.default_rng(0)
    tensors = [torch.tensor(clip, device=device, requires_grad=True) for clip in clips]
    result = descriptor.transform(iter(tensors))
    assert result.device == tensors[0].device
    np.testing.assert_allclose(result.numpy(force=True), descriptor.transform(clips), atol=1e-8)

    weights, moves = random.normal(size=result.shape), [random.normal(size=clip.shape) for clip in clips]
    result.backward(torch.tensor(weights, device=device))
    gradients = [tensor.grad.cpu().numpy() for tensor in tensors]
    ahead, behind = (
        descriptor.transform([clip + step * move for clip, move in zip(clips, moves, strict=True)])
        for step in (1e-5, -1e-5)
    )
    slopes = [(gradient * move).sum() for gradient, move in zip(gradients, moves, strict=True)]
    np.testing.assert_allclose(slopes, ((ahead - behind) * weights).reshape(3, -1).sum(1) / 2e-5, rtol=1e-4)
    assert not gradients[0][60, 9].any()
    assert not gradients[1][90:140].any()


@pytest.mark.parametrize("kind", [Descriptor, Moments, Views])
def test_a_motionless_float32_batch_has_finite_gradients(takes, kind, device):
    clips, about = takes
    batch = torch.tensor(clips[0][0], dtype=torch.float32, device=device).repeat(2, 9, 1, 1).requires_grad_()
    kind(**about).fit_transform(batch).sum().backward()
    assert batch.grad.isfinite().all()


def test_a_gradient_is_never_dropped_beside_an_array(takes):
    clips, about = takes
    tensor = torch.tensor(clips[1], requires_grad=True)
    result = Descriptor(**about).fit_transform([clips[0], tensor])
    np.testing.assert_allclose(result.detach(), Descriptor(**about).fit_transform(clips[:2]), atol=1e-8)
    result.sum().backward()
    assert tensor.grad.any()
