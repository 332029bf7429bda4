"""The public names, the layers, and what importing costs."""

import ast
import compileall
import re
import shutil
import subprocess
import sys
from graphlib import TopologicalSorter
from importlib import import_module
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
ERRORS = [name for name in spdtorch.__all__ if name.endswith("Error")]


def imports(layer):
    for path in (ROOT / layer).rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.Import):
                yield from ((path.name, alias.name.split(".")) for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                assert not node.level, f"{path} has a relative import"
                yield from ((path.name, [*node.module.split("."), alias.name]) for alias in node.names)


def test_the_public_names_have_examples():
    assert all(">>>" in getattr(spdtorch, name).__doc__ for name in set(spdtorch.__all__) - set(ERRORS))
    assert all(issubclass(getattr(spdtorch, name), spdtorch.SpdtorchError) for name in ERRORS)


@pytest.mark.parametrize("layer", LAYERS)
def test_imports_point_up_the_layers(layer):
    allowed = [*LAYERS[: LAYERS.index(layer) + 1], "__version__", "conf" if layer == "cli" else None]
    for file, name in imports(layer):
        assert name[0] != "spdtorch" or len(name) == 1 or name[1] in allowed, (
            f"{file} imports {'.'.join(name)}"
        )
        assert layer == "cli" or name[0] not in ("hydra", "omegaconf"), f"{file} knows Hydra"


@pytest.mark.parametrize("layer", sorted(set(LAYERS) - {"linalg"}))
def test_other_layers_reach_linalg_through_one_door(layer):
    door = {"internal", *spdtorch.linalg.__all__} - {"load_kernels"}
    past = [
        (file, name)
        for file, name in imports(layer)
        if name[:2] == ["spdtorch", "linalg"] and name[2] not in door
    ]
    assert past == []


@pytest.mark.parametrize("layer", ["geometry", "nn", "estimators"])
def test_the_mathematics_asks_nothing_about_how_a_tensor_is_held(layer):
    question = re.compile(
        r"\b(tracked|opaque|differentiated|only_backward|readable)\(|\.is_(cpu|cuda)|device\.type"
    )
    assert [
        p.name for p in (ROOT / layer).rglob("*.py") if question.search(p.read_text(encoding="utf-8"))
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


@pytest.mark.parametrize(
    "path",
    [path for path in ROOT.rglob("__init__.py") if "lazy_exports" in path.read_text(encoding="utf-8")],
    ids=lambda path: path.parent.name,
)
def test_type_checkers_see_the_names_that_load_lazily(path):
    package = import_module(".".join(path.parent.relative_to(ROOT.parent).parts))
    block = next(node for node in ast.parse(path.read_bytes()).body if isinstance(node, ast.If))
    typed = {alias.asname: line.module for line in block.body for alias in line.names}
    assert sorted(typed) == package.__all__
    assert all(getattr(package, name) is getattr(import_module(typed[name]), name) for name in typed)


def test_the_package_imports_without_its_source_files(tmp_path):
    copy = shutil.copytree(ROOT, tmp_path / "spdtorch", ignore=shutil.ignore_patterns("__pycache__"))
    assert compileall.compile_dir(copy, legacy=True, quiet=1)
    for source in copy.rglob("*.py"):
        source.unlink()
    code = "import spdtorch.models; spdtorch.DataError; print(spdtorch.__file__)"
    printed = subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path, text=True)
    assert Path(printed.strip()) == copy / "__init__.pyc"


def test_the_library_loads_nothing_of_the_recogniser():
    recogniser = tuple(f"spdtorch.{layer}" for layer in LAYERS[LAYERS.index("io") :] if layer != "models")
    code = f"""
import pkgutil, sys, spdtorch.models.base
from importlib import import_module
from spdtorch.models import KMeans, Prototype, Tangent, TangentSpace
for layer in {LAYERS[: LAYERS.index("io")]}:
    for module in pkgutil.iter_modules(import_module("spdtorch." + layer).__path__):
        import_module(f"spdtorch.{{layer}}.{{module.name}}")
print([name for name in sys.modules if name.startswith({recogniser})])
"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "[]\n"


def test_every_package_is_installed():
    listed = (ROOT.parent / "pyproject.toml").read_text()
    for path in ROOT.rglob("__init__.py"):
        assert f'"{".".join(path.parent.relative_to(ROOT.parent).parts)}"' in listed


def test_one_module_uses_torch_s_private_api():
    private = re.compile(r"\b(torch|forward_ad)(\.\w+)*\._[A-Za-z]|from torch\S* import .*\b_[A-Za-z]")
    users = [path.name for path in ROOT.rglob("*.py") if private.search(path.read_text(encoding="utf-8"))]
    assert users == ["torch_private.py"]
