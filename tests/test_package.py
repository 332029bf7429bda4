"""The public names, the layers, and what importing costs."""

import ast
import re
import subprocess
import sys
from graphlib import TopologicalSorter
from pathlib import Path

import pytest

import spdtorch

ROOT = Path(spdtorch.__file__).parent
LAYERS = [
    "runtime",
    "linalg",
    "geometry",
    "nn",
    "estimators",
    "io",
    "motion",
    "synthetic",
    "recognition",
    "models",
    "evaluation",
    "report",
    "cli",
]
FUNCTIONS = """congruence covariance distance exp_map expm from_tangent geodesic inner invsqrtm log_map logm mean
    median memory_budget norm pairwise_distance powm sqrtm to_tangent transport whiten""".split()  # noqa: SIM905
ERRORS = ["ConvergenceError", "DataError", "MatrixError", "OptionError", "ResourceError", "SpdtorchError"]


def imports(layer):
    for path in (ROOT / layer).rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.Import):
                yield from ((path.name, alias.name.split(".")) for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                assert not node.level, f"{path} has a relative import"
                yield from ((path.name, [*node.module.split("."), alias.name]) for alias in node.names)


def test_the_public_names_have_examples():
    assert spdtorch.__all__ == ERRORS + FUNCTIONS
    assert all(">>>" in getattr(spdtorch, name).__doc__ for name in FUNCTIONS)
    assert all(issubclass(getattr(spdtorch, name), spdtorch.SpdtorchError) for name in ERRORS)


@pytest.mark.parametrize("layer", LAYERS)
def test_imports_point_up_the_layers(layer):
    allowed = [*LAYERS[: LAYERS.index(layer) + 1], "__version__", "conf" if layer == "cli" else None]
    for file, name in imports(layer):
        assert name[0] != "spdtorch" or len(name) == 1 or name[1] in allowed, (
            f"{file} imports {'.'.join(name)}"
        )
        assert layer == "cli" or name[0] not in ("hydra", "omegaconf"), f"{file} knows Hydra"


def test_only_linalg_knows_of_backends():
    inner = {"cpu", "cuda", "backend", "backend_for", "load_kernels"}
    for layer in set(LAYERS) - {"linalg"}:
        assert [
            file for file, name in imports(layer) if name[:2] == ["spdtorch", "linalg"] and inner & {*name}
        ] == []


def test_linalg_has_no_import_circle():
    graph = {path.stem: set() for path in (ROOT / "linalg").rglob("*.py")}
    for file, name in imports("linalg"):
        if name[:2] == ["spdtorch", "linalg"]:
            graph[file.removesuffix(".py")].add(next(part for part in name[2:] if part in graph))
    assert len(list(TopologicalSorter(graph).static_order())) == len(graph)  # a circle raises


def test_the_reference_stands_alone():
    outside = [name for _, name in imports("reference") if name[0] in ("spdtorch", "torch")]
    assert [name for name in outside if name[1:2] != ["reference"]] == []


@pytest.mark.parametrize(
    ("code", "absent"),
    [
        (
            "import spdtorch; spdtorch.io.read; spdtorch.synthetic.Walkers; spdtorch.DataError",
            "torch numba sklearn",
        ),
        (
            "import torch, spdtorch; spdtorch.logm(torch.eye(3, requires_grad=True)).sum().backward()",
            "scipy.linalg scipy.special sklearn sympy geoopt hydra matplotlib torch._dynamo",
        ),
    ],
)
def test_nothing_heavy_loads_unasked(code, absent):
    check = f"{code}; import sys; print(*set({absent.split()}) & set(sys.modules))"
    assert (
        subprocess.run([sys.executable, "-c", check], check=True, capture_output=True, text=True).stdout
        == "\n"
    )


def test_every_package_is_installed():
    listed = (ROOT.parent / "pyproject.toml").read_text()
    for path in ROOT.rglob("__init__.py"):
        assert f'"{".".join(path.parent.relative_to(ROOT.parent).parts)}"' in listed


def test_one_module_uses_torch_s_private_api():
    private = re.compile(r"\b(torch|forward_ad)(\.\w+)*\._[A-Za-z]|from torch\S* import .*\b_[A-Za-z]")
    users = [path.name for path in ROOT.rglob("*.py") if private.search(path.read_text(encoding="utf-8"))]
    assert users == ["torch_private.py"]
