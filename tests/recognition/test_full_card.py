"""A GPU with little free memory: rows spill to disk, or the work moves to the CPU."""

from contextlib import nullcontext

import numpy as np
import pytest
import torch

from spdtorch.evaluation import evaluate
from spdtorch.models import Recogniser
from spdtorch.motion.descriptor import Descriptor
from spdtorch.recognition.catalogue import find_model
from spdtorch.recognition.options import MODEL_OPTIONS
from spdtorch.recognition.store import Store
from spdtorch.runtime import devices


@pytest.fixture
def leave_free(monkeypatch):
    """Make a GPU report only so many free bytes, and count it as usable all the same if ``usable``."""

    def leave(size, usable=True):
        monkeypatch.setattr(devices, "free_memory", lambda device: size)
        if usable:
            monkeypatch.setattr(devices, "_LEAST_FREE", 0)

    return leave


def falling_back(device, cause):
    return pytest.warns(RuntimeWarning, match=cause) if device.type == "cuda" else nullcontext()


@pytest.mark.parametrize("name", sorted(MODEL_OPTIONS))
def test_every_model_runs_beside_a_busy_card(prepared, name, device, leave_free):
    few, model = prepared.subset(range(0, 60, 3)), find_model(name)()
    model.set_params(**{"rounds": 1} if "rounds" in model.get_params() else {})
    leave_free(30 * 2**20, usable=False)
    with falling_back(device, "only 30 MiB free"):
        recogniser = Recogniser.fit(few, Descriptor(), model, device=device)
        assert Store(few, device=device).rows(recogniser.model, training=False).device.type == "cpu"
    assert all(value.is_cpu for value in recogniser.model.state_.values())


def test_a_model_that_outgrows_the_card_runs_on_the_cpu(prepared, device, leave_free):
    model = find_model("knn")()
    expected = evaluate(prepared, Descriptor(), model, device="cpu")
    fitted = Recogniser.fit(prepared, Descriptor(), model, device="cpu").model
    leave_free(2**20)
    with falling_back(device, "the model needs"):
        result = evaluate(prepared, Descriptor(), model, device=device)
    np.testing.assert_allclose(result.scores, expected.scores, atol=1e-9)
    with falling_back(device, "the model needs"):
        assert Store(prepared, device=device).rows(fitted, training=False).device.type == "cpu"


def test_rows_leave_the_card_to_the_model(prepared, device, leave_free):
    model = find_model("knn")()
    expected = Store(prepared, device="cpu").rows(model)
    leave_free(2 * (8 * model.memory(len(expected), expected.width) + expected.nbytes // 2))
    rows = Store(prepared, device=device).rows(model)
    assert rows.device.type == device.type
    assert isinstance(rows._store, torch.Tensor) == (device.type == "cpu")
    torch.testing.assert_close(rows.tensor().cpu(), expected.tensor())
