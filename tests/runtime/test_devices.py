"""Cards that are busy, full or unusable, played by stand-ins for torch's queries."""

import numpy as np
import pytest
import torch

import spdtorch
from spdtorch.motion import prepare
from spdtorch.motion.descriptor.batches import stream_to
from spdtorch.motion.descriptor.kinematics import Motion
from spdtorch.runtime import devices
from spdtorch.runtime.devices import resolve_device, room, run_chunked, use_device
from spdtorch.runtime.memory import default_budget, get_budget
from spdtorch.synthetic import Walkers

CARD, GIB = torch.device("cuda"), 2**30


@pytest.fixture
def memory(monkeypatch):
    """Two cards of 80 GiB. A test sets what is free and what torch has cached."""
    state = {"free": 80 * GIB, "cached": 0}
    answers = {
        "is_available": lambda: True,
        "device_count": lambda: 2,
        "is_current_stream_capturing": lambda: False,
        "mem_get_info": lambda device: (state["free"], 80 * GIB),
        "memory_reserved": lambda device: GIB + state["cached"],
        "memory_allocated": lambda device: GIB,
    }
    for name, answer in answers.items():
        monkeypatch.setattr(torch.cuda, name, answer)
    monkeypatch.setattr(devices, "_run_a_kernel", lambda device: None)
    return state


def test_room_follows_free_memory_and_a_chosen_budget(memory):
    memory.update(free=6 * GIB, cached=2 * GIB)
    with default_budget(GIB // 2):
        assert (room(CARD), room(torch.device("cpu")), get_budget()) == (4 * GIB, GIB // 2, GIB // 2)
    with spdtorch.memory_budget(1000):
        assert room(CARD) == 1000
    with spdtorch.memory_budget(100 * GIB):
        assert room(CARD) == 4 * GIB


@pytest.mark.parametrize(("free", "length"), [(80 * GIB, 40_960), (30 * 2**20, 15), (0, 1)])
def test_chunks_follow_free_memory(memory, free, length):
    memory["free"] = free
    assert next(run_chunked(lambda chunk: chunk, 100_000, 2**20, CARD)) == slice(0, length)


def test_auto_takes_the_job_s_card_unless_it_is_full(memory):
    assert resolve_device("auto", card=1) == torch.device("cuda:1")
    assert resolve_device("cuda:0", card=1) == torch.device("cuda:0")
    memory["free"] = 30 * 2**20
    with pytest.warns(RuntimeWarning, match="only 30 MiB free"):
        assert resolve_device("auto", card=1).type == "cpu"
    assert resolve_device("cuda") == CARD


def test_a_card_without_kernels_is_passed_over_or_refused(memory, monkeypatch):
    def fail(device):
        raise RuntimeError("CUDA error: no kernel image is available for execution on the device\nAdvice")

    monkeypatch.setattr(devices, "_run_a_kernel", fail)
    with pytest.warns(RuntimeWarning, match="no kernel image"):
        assert resolve_device("auto").type == "cpu"
    with pytest.raises(spdtorch.ResourceError, match=r"no kernel image.*use cpu"):
        resolve_device("cuda")


def test_a_full_card_is_explained_and_is_still_torch_s_error(bare_device):
    def fail(chunk=None):
        raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 MiB. GPU 0 has a total")

    with pytest.raises(spdtorch.ResourceError, match=r"too full .*2\.00 MiB\): free"):
        list(run_chunked(fail, 4, 1, bare_device))
    with pytest.raises(torch.OutOfMemoryError, match="compute on the CPU"), use_device(bare_device):
        fail()


def test_a_job_makes_its_card_current(bare_device):
    if bare_device.type != "cuda" or torch.cuda.device_count() < 2:
        pytest.skip("needs two cards")
    with use_device(resolve_device("cuda:1")):
        assert torch.cuda.current_device() == 1
    assert torch.cuda.current_device() == 0


def test_the_loader_s_thread_pins_its_frames_on_the_job_s_card(bare_device, monkeypatch):
    if bare_device.type != "cuda" or torch.cuda.device_count() < 2:
        pytest.skip("needs two cards")
    cards, gather = [], Motion.gather

    def watched(*args, **kwargs):
        cards.append(torch.cuda.current_device())
        return gather(*args, **kwargs)

    def keep(batch, positions):
        cards.append(positions.device.index)

    monkeypatch.setattr(Motion, "gather", watched)
    clips, card = prepare(Walkers(2)), torch.device("cuda:1")
    stream_to(card, clips, np.arange(2), lambda _, motion: motion.positions, keep, torch.float64)
    assert set(cards) == {1}
