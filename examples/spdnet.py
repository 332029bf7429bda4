"""An SPDNet on a covariance for each frequency band, in the manner of Tensor-CSPNet. The signals are synthetic."""

import torch

from spdtorch.nn import BatchNorm, BiMap, Covariance, LogEig, ReEig

torch.manual_seed(0)
labels = torch.arange(300) % 3
signals = torch.randn(300, 3, 8, 100)  # trials, bands, channels, times
signals[torch.arange(300), labels, 0] *= 2  # each class is louder in one band of the first channel

net = torch.nn.Sequential(
    Covariance(channels_first=True),
    BiMap(8, 12, bands=3),
    BiMap(12, 6, bands=3),
    BatchNorm(6, dispersion=False),
    ReEig(),
    LogEig(packed=True),
    torch.nn.Flatten(),
    torch.nn.Linear(3 * 21, 3),
)
optimiser = torch.optim.Adam(net.parameters(), lr=0.03)
for _ in range(5):
    for batch in torch.randperm(200).split(25):
        optimiser.zero_grad()
        torch.nn.functional.cross_entropy(net(signals[batch]), labels[batch]).backward()
        optimiser.step()

accuracy = (net.eval()(signals[200:]).argmax(1) == labels[200:]).float().mean()
print(f"Accuracy on new synthetic trials: {accuracy:.0%}")
assert accuracy > 0.9
