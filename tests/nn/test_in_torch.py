"""The layers in the rest of torch: its transforms, export, sharding, graph capture and stored states."""

import copy
import io
import subprocess
import sys
from functools import partial

import pytest
import torch
from torch.func import functional_call, grad, jacfwd, stack_module_state, vmap

import spdtorch
from spdtorch.nn import BatchNorm, RiemannianAdam, Shrinkage, SPDNet


def covariances(*batch, size=6, device="cpu"):
    return spdtorch.covariance(torch.randn(*batch, 20, size, device="cpu")).to(device)


@pytest.mark.parametrize("transform", [grad, jacfwd])
def test_a_transform_goes_through_a_training_batch_norm_and_updates_it(transform):
    net, x = SPDNet([6, 3], 2, batch_norm=True), covariances(9)
    twin = copy.deepcopy(net)
    twin(x).square().sum().backward()
    parameters = {name: p.detach() for name, p in net.named_parameters()}
    found = transform(lambda given: functional_call(net, given, x).square().sum())(parameters)
    expected = {name: p.grad for name, p in twin.named_parameters()}
    torch.testing.assert_close((found, net.state_dict()), (expected, twin.state_dict()), atol=1e-4, rtol=1e-3)


def test_vmap_trains_an_ensemble_but_not_one_set_of_statistics():
    norms, x = [BatchNorm(6) for _ in range(2)], covariances(2, 9)
    parameters, buffers = stack_module_state(norms)
    y = vmap(lambda *state: functional_call(norms[0], state[:2], state[2]))(parameters, buffers, x)
    torch.testing.assert_close(y[1], norms[1](x[1]), atol=1e-4, rtol=0)
    torch.testing.assert_close(buffers["running_mean"][1], norms[1].running_mean)
    with pytest.raises(spdtorch.OptionError, match="call eval"):
        vmap(norms[0])(x)


def test_an_exported_network_takes_any_batch_and_needs_only_the_package(tmp_path):
    x, domain, checks = covariances(700), torch.arange(700) % 3, []
    for options in {}, {"batch_norm": True}, {"domains": 3}:
        net = SPDNet([6, 5, 4], 2, **options)
        inputs = (x, domain) if "domains" in options else (x,)
        net(*(values[:2] for values in inputs))
        example, free = tuple(values[:5].clone() for values in inputs), {0: torch.export.Dim("batch")}
        program = torch.export.export(net.eval(), example, dynamic_shapes=[free] * len(inputs))
        torch.export.save(program, file := io.BytesIO())
        checks.append((file.getvalue(), inputs, net(*inputs).detach()))
    torch.save(checks, tmp_path / "checks.pt")
    script = """
import io, sys, torch, spdtorch
for saved, inputs, expected in torch.load(sys.argv[1]):
    net = torch.export.load(io.BytesIO(saved)).module()
    for count in 1, 2, 700:
        torch.testing.assert_close(net(*(x[:count] for x in inputs)), expected[:count], atol=1e-3, rtol=1e-3)
"""
    subprocess.run([sys.executable, "-c", script, tmp_path / "checks.pt"], check=True)


def test_a_network_in_training_exports_with_any_batch_too():
    net, x = SPDNet([6, 4], 2, batch_norm=True), covariances(9)
    program = torch.export.export(net, (x,), dynamic_shapes=[{0: torch.export.Dim("batch")}])
    torch.testing.assert_close(program.module()(x[:4]), net(x[:4]), atol=1e-4, rtol=0)


def test_a_sharded_network_trains_as_a_whole_one(tmp_path):
    from torch.distributed.device_mesh import init_device_mesh
    from torch.distributed.fsdp import fully_shard

    net, x = torch.nn.Sequential(Shrinkage(learnable=True), SPDNet([6, 4], 2, True)), covariances(9)
    twin, losses = copy.deepcopy(net), []
    torch.distributed.init_process_group("gloo", f"file://{tmp_path}/store", rank=0, world_size=1)
    try:
        for one in fully_shard(net, mesh=init_device_mesh("cpu", (1,))), twin:
            optimiser = torch.optim.SGD(one.parameters(), lr=0.02)
            for _ in range(4):
                optimiser.zero_grad()
                (loss := one(x).square().mean()).backward()
                optimiser.step()
                losses.append(loss.item())
    finally:
        torch.distributed.destroy_process_group()
    assert losses[:4] == pytest.approx(losses[4:], rel=1e-2) and losses[3] < losses[0]


@pytest.mark.parametrize("options", [{}, {"batch_norm": True}, {"domains": 3}], ids=str)
@pytest.mark.parametrize("kind", [partial(torch.optim.Adam, capturable=True), RiemannianAdam])
def test_an_unchecked_training_step_can_be_captured(kind, options, bare_device, as_with_triton):
    if bare_device.type != "cuda":
        pytest.skip("needs a card, real or simulated")
    net, x = (
        SPDNet([32, 16, 8], 2, check=False, device=bare_device, **options),
        covariances(12, size=32, device=bare_device),
    )
    labels = torch.arange(12, device=bare_device) % 2
    domain = labels if "domains" in options else None
    optimiser, before = kind(net.parameters()), net.maps[0].weight.clone()

    def step():
        optimiser.zero_grad()
        torch.nn.functional.cross_entropy(net(x, domain), labels).backward()
        optimiser.step()

    with torch.cuda.stream(side := torch.cuda.Stream()):
        step()
    side.synchronize()
    with torch.cuda.graph(torch.cuda.CUDAGraph()):
        step()
    assert net.maps[0].weight.isfinite().all() and not net.maps[0].weight.equal(before)


def test_a_state_of_version_0_2_loads():
    net, x = torch.nn.Sequential(Shrinkage(learnable=True), SPDNet([6, 4], 2, True)), covariances(9)
    net(x)
    old = {name: value for name, value in net.state_dict().items() if not name.endswith("singular")}
    old |= {name: old[name][0] for name in ("0.logit", "1.norms.0.log_scale")}
    other = torch.nn.Sequential(Shrinkage(0.5, learnable=True), SPDNet([6, 4], 2, True))
    other.load_state_dict(old)
    assert other.eval()(x).equal(net.eval()(x))
