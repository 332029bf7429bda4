import numpy as np
import pytest

from spdtorch.report.painter import Painter, Sketch
from spdtorch.runtime.errors import ResourceError


def sketch(folder):
    return Sketch("counts", "confusion", (np.eye(2, dtype=int), ["a", "b"], ["a", "b"], "said"), folder, True)


def paint(painter, folder):
    with painter:
        painter.add(sketch(folder))
        return painter.finish(), sketch(folder).path(".pdf").read_bytes()


def test_another_process_draws_the_same_bytes(tmp_path, monkeypatch):
    expected = paint(Painter(), tmp_path / "here")
    monkeypatch.delattr("spdtorch.report.figures.confusion")
    assert paint(Painter(apart=True), tmp_path / "apart") == expected


def test_figures_are_drawn_here_if_the_other_process_dies(tmp_path):
    painter = Painter(apart=True)
    painter._process.kill()
    painter._process.wait()
    assert b"said" in paint(painter, tmp_path)[0]["counts"]


def test_an_error_in_the_other_process_is_raised_here_and_not_printed(tmp_path, capfd):
    (tmp_path / "figures").touch()
    with pytest.raises(ResourceError, match="cannot be written"):
        paint(Painter(apart=True), tmp_path)
    assert not capfd.readouterr().err


def test_an_interrupted_run_leaves_no_process():
    with pytest.raises(KeyboardInterrupt), Painter(apart=True) as painter:
        process = painter._process
        raise KeyboardInterrupt
    assert process.returncode is not None
