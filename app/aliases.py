"""Keeps released import paths working after a module or a name has moved. aliases.toml is the table."""

import functools
import importlib
import sys
import tomllib
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import ModuleType
from typing import Any

_TABLE = tomllib.loads(Path(__file__).with_suffix(".toml").read_text(encoding="utf-8"))
_MODULES = {f"steelyard.{old}": f"steelyard.{new}" for old, new in _TABLE["modules"].items()}
_NAMES = {f"steelyard.{module}": names for module, names in _TABLE["names"].items()}


def install() -> None:
    sys.meta_path.insert(0, _Finder())


class _Finder:
    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        package, _, last = name.rpartition(".")
        if moved := _MODULES.get(name) or (package in _MODULES and f"{_MODULES[package]}.{last}"):
            return ModuleSpec(name, self, loader_state=moved)  # type: ignore[arg-type]
        if name not in _NAMES:
            return None
        specs = (finder.find_spec(name, path) for finder in sys.meta_path if not isinstance(finder, _Finder))
        spec: Any = next(filter(None, specs))
        spec.loader.create_module = _with_old_names
        return spec  # type: ignore[no-any-return]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, placeholder: ModuleType) -> None:
        assert placeholder.__spec__
        sys.modules[placeholder.__name__] = importlib.import_module(placeholder.__spec__.loader_state)


def _with_old_names(spec: ModuleSpec) -> ModuleType:
    module = ModuleType(spec.name)
    vars(module)["__getattr__"] = functools.partial(_renamed, spec.name)
    return module


def _renamed(module: str, name: str) -> Any:
    if name not in _NAMES[module]:
        raise AttributeError(f"module {module!r} has no attribute {name!r}")
    home, _, new = _NAMES[module][name].rpartition(":")
    return getattr(importlib.import_module(f"steelyard.{home}" if home else module), new or name)
