"""Each example runs, and asserts its own result."""

import runpy
from pathlib import Path

import pytest
import torch

EXAMPLES = sorted((Path(__file__).parents[1] / "examples").glob("*.py"))


@pytest.mark.parametrize("path", EXAMPLES, ids=lambda path: path.stem)
def test_the_example_runs(path):
    assert "assert " in path.read_text(encoding="utf-8")
    with torch.random.fork_rng(devices=[]):
        runpy.run_path(str(path), run_name="__main__")
