import pytest
import torch

from spdtorch.recognition.store import Store


@pytest.mark.parametrize(
    "error",
    [
        torch.OutOfMemoryError("Tried to allocate 2.00 GiB.\nSee the documentation"),
        RuntimeError("CUDA error: out of memory\nCUDA kernel errors might be asynchronously reported"),
        RuntimeError("CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`"),
    ],
)
@pytest.mark.parametrize("line", ["fit", "evaluate -m"])
def test_a_full_card_gives_one_message(spdtorch, takes, monkeypatch, error, line):
    def fail(*_, **__):
        raise error

    monkeypatch.setattr(Store, "rows", fail)
    outcome = spdtorch(*line.split(), takes)
    assert outcome.status == 1 and "runtime.device=cpu" in outcome.err and "Traceback" not in outcome.err
