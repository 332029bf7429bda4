import pytest
import torch

from spdtorch.linalg.interop.torch_private import jit_script_for_import


def test_a_missing_jit_script_is_supplied_only_inside_the_block(monkeypatch):
    monkeypatch.delattr(torch.jit, "script", raising=False)
    with pytest.raises(ImportError), jit_script_for_import():
        assert torch.jit.script(len) is len
        raise ImportError
    assert not hasattr(torch.jit, "script")


def test_torch_s_own_jit_script_is_left_alone(monkeypatch):
    monkeypatch.setattr(torch.jit, "script", repr, raising=False)
    with jit_script_for_import():
        assert torch.jit.script is repr
    assert torch.jit.script is repr
