import ast
import importlib
import re
import tomllib
from pathlib import Path

import steelyard

from support import loaded_by

ROOT = Path(__file__).parents[1]
LAYERS = ["core", "metric_bank", "programs", "optimizers", "app"]


def imported(path):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, f"{path} has a relative import"
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def test_each_folder_imports_only_from_those_below_it():
    for height, layer in enumerate(LAYERS):
        for path in (ROOT / layer).rglob("*.py"):
            for package, *rest in (name.split(".") for name in imported(path)):
                if package == "steelyard":
                    target = rest[0] if rest and rest[0] in LAYERS else "app"
                    assert LAYERS.index(target) <= height, f"{path} imports from {target}"


def modules():
    paths = (path for layer in LAYERS for path in (ROOT / layer).rglob("*.py") if path.stem != "__init__")
    return {
        ".".join(["steelyard", *path.relative_to(ROOT).with_suffix("").parts]).replace(".app.", "."): path
        for path in paths
    }


def test_no_two_modules_import_each_other():
    paths = modules()
    imports = {
        module: {each for name in imported(path) for each in (name, name.rpartition(".")[0])} & paths.keys()
        for module, path in paths.items()
    }
    assert imports["steelyard.saved"]
    assert not [(one, other) for one in imports for other in imports[one] if one in imports[other]]


def test_the_library_names_arguments_and_not_flags():
    for path in (path for layer in LAYERS[:-1] for path in (ROOT / layer).rglob("*.py")):
        tree = ast.parse(path.read_text(encoding="utf-8"))
        docstrings = {node.value for node in ast.walk(tree) if isinstance(node, ast.Expr)}
        texts = [node.value for node in ast.walk(tree) if isinstance(node, ast.Constant) and node not in docstrings]
        assert not [text for text in texts if re.search(r"(?:^|\s)--[a-z]{2}", str(text))], path


def test_scripts_use_only_public_names():
    public = {f"steelyard.{name}" for name in dir(steelyard)} | {"steelyard"}
    for path in (ROOT / "runs").rglob("*.py"):
        assert {name for name in imported(path) if name.partition(".")[0] == "steelyard"} <= public, path


def test_released_import_paths_still_work():
    table = tomllib.loads((ROOT / "app" / "aliases.toml").read_text(encoding="utf-8"))
    for old, new in table["modules"].items():
        assert importlib.import_module(f"steelyard.{old}") is importlib.import_module(f"steelyard.{new}")
    for module, names in table["names"].items():
        assert all(hasattr(importlib.import_module(f"steelyard.{module}"), name) for name in names), module


def test_pyproject_lists_every_package():
    folders = [path.parent.relative_to(ROOT) for layer in LAYERS for path in (ROOT / layer).rglob("__init__.py")]
    names = {".".join(["steelyard", *folder.parts[folder.parts[0] == "app" :]]) for folder in folders}
    assert set(tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]["packages"]) == names


def test_every_public_name_resolves():
    assert all(callable(getattr(steelyard, name)) for name in steelyard.__all__)


def test_help_imports_nothing_heavy():
    loaded = loaded_by("from steelyard.cli import main; main(['--help'], standalone_mode=False)")
    assert "click" in loaded
    assert not loaded & {"dspy", "litellm", "numpy", "pandas", "sklearn", "torch"}


def test_torch_waits_for_a_local_model():
    loaded = loaded_by("import steelyard; steelyard.learn")
    assert "dspy" in loaded
    assert not loaded & {"torch", "transformers"}
