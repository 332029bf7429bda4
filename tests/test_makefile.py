import shutil
import subprocess
from pathlib import Path

import pytest

pytestmark = pytest.mark.skipif(not shutil.which("make"), reason="make is not installed")


def install(folder, name, status):
    """Run ``make install`` with a stand-in Python, whose environment logs its name and exits with ``status``."""
    (folder / name).write_text(
        f"""#!/bin/sh
if [ "$2" = venv ]; then mkdir -p "$3/bin" && cp "$0" "$3/bin/python"; else echo {name} > used; exit {status}; fi
"""
    )
    (folder / name).chmod(0o755)
    for file in ("Makefile", "pyproject.toml", "constraints.txt"):
        shutil.copy(Path(__file__).parents[1] / file, folder)
    made = subprocess.run(
        ["make", "install", f"PYTHON=./{name}", "VENV=env"], cwd=folder, capture_output=True
    )
    return made.returncode == 0, (folder / "used").read_text().strip()


def test_a_failed_install_starts_again_with_the_new_python(tmp_path):
    assert install(tmp_path, "wrong", 1) == (False, "wrong")
    assert install(tmp_path, "right", 0) == (True, "right")


def test_an_environment_that_once_worked_is_kept(tmp_path):
    install(tmp_path, "first", 0)
    (tmp_path / "env/.installed").unlink()
    assert install(tmp_path, "second", 0) == (True, "first")
