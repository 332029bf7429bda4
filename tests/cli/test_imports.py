import subprocess
import sys

from spdtorch.cli.imports import _StandIn

SCRIPT = """
import sys
from spdtorch.cli import job, main

job.count_cores = lambda: 2
assert main.main(["evaluate", sys.argv[1], "model=prototype", "hydra.run.dir=run"]) == 0
assert not {"scipy.stats", "scipy.optimize", "sklearn.svm", "matplotlib"} & sys.modules.keys()

from sklearn.utils import fixes
assert fixes.scipy.stats.mode([1, 2, 2]).mode == 2
"""


def test_a_run_leaves_slow_imports_out_and_loses_nothing(takes, workplace):
    subprocess.run([sys.executable, "-c", SCRIPT, takes], check=True)
    assert len(list(workplace.glob("run/figures/*"))) == 8
    page = (workplace / "run/report.html").read_text(encoding="utf-8")
    assert page.count("data:image/svg+xml") == 4
    assert "data.max_gap" in page and "data.synthetic" not in page


def test_a_stand_in_gives_way_when_a_name_is_wanted(monkeypatch):
    monkeypatch.setitem(sys.modules, "colorsys", _StandIn("colorsys"))
    from colorsys import rgb_to_hsv

    assert rgb_to_hsv(1, 0, 0) == (0, 1, 1)
    assert not isinstance(sys.modules["colorsys"], _StandIn)


def test_the_quick_exit_keeps_output_and_status_and_tidies_up(takes, tmp_path, monkeypatch):
    (tmp_path / "temporary").mkdir()
    monkeypatch.setenv("TMPDIR", str(tmp_path / "temporary"))
    monkeypatch.delenv("PYTHONUNBUFFERED", raising=False)
    command = [sys.executable, "-m", "spdtorch.cli", "view", takes, "runtime.cache=null"]
    done, refused = (subprocess.run(command + more, capture_output=True) for more in ([], ["strip=0"]))
    assert (done.returncode, refused.returncode) == (0, 2) and b"Written to" in done.stdout
    assert not list((tmp_path / "temporary").iterdir())
