"""The layers in the rest of torch: its transforms, export, sharding, graph capture and stored states."""

import copy

import pytest
import torch
from torch.func import functional_call, grad, jacfwd, stack_module_state, vmap

import spdtorch
from spdtorch.nn import BatchNorm, Shrinkage, SPDNet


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


def test_a_state_of_version_0_2_loads():
    net, x = torch.nn.Sequential(Shrinkage(learnable=True), SPDNet([6, 4], 2, True)), covariances(9)
    net(x)
    old = {name: value for name, value in net.state_dict().items() if not name.endswith("singular")}
    old |= {name: old[name][0] for name in ("0.logit", "1.norms.0.log_scale")}
    other = torch.nn.Sequential(Shrinkage(0.5, learnable=True), SPDNet([6, 4], 2, True))
    other.load_state_dict(old)
    assert other.eval()(x).equal(net.eval()(x))
