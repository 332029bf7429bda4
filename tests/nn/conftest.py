import pytest
import torch


@pytest.fixture(autouse=True)
def _seeded():
    """Layers draw their first weights at random."""
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        yield
