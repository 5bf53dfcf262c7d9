"""Keeps released names working after a move or a rename. aliases.toml is the table."""

import functools
import importlib
import sys
import tomllib
from collections.abc import Callable, Mapping
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import ModuleType
from typing import Any

_TABLE = tomllib.loads(Path(__file__).with_suffix(".toml").read_text(encoding="utf-8"))
_MODULES = {f"steelyard.{old}": f"steelyard.{new}" for old, new in _TABLE["modules"].items()}
_NAMES = {f"steelyard.{module}": names for module, names in _TABLE["names"].items()}
_MEMBERS = {f"steelyard.{module}": owners for module, owners in _TABLE["members"].items()}


def install() -> None:
    sys.meta_path.insert(0, _Finder())


class _Finder:
    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        package, _, last = name.rpartition(".")
        if moved := _MODULES.get(name) or (package in _MODULES and f"{_MODULES[package]}.{last}"):
            return ModuleSpec(name, self, loader_state=moved)  # type: ignore[arg-type]
        if name not in _NAMES and name not in _MEMBERS:
            return None
        specs = (finder.find_spec(name, path) for finder in sys.meta_path if not isinstance(finder, _Finder))
        spec: Any = next(filter(None, specs))
        spec.loader.exec_module = functools.partial(_with_old_names, spec.loader.exec_module)
        return spec  # type: ignore[no-any-return]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, placeholder: ModuleType) -> None:
        assert placeholder.__spec__
        sys.modules[placeholder.__name__] = importlib.import_module(placeholder.__spec__.loader_state)


def _with_old_names(execute: Callable[[ModuleType], None], module: ModuleType) -> None:
    execute(module)
    vars(module)["__getattr__"] = functools.partial(_renamed, module.__name__)
    for path, renamed in _MEMBERS.get(module.__name__, {}).items():
        *owners, name = path.split(".")
        owner = functools.reduce(getattr, owners, module)
        if isinstance(found := getattr(owner, name), type):
            for old, new in renamed.items():
                setattr(found, old, method if callable(method := getattr(found, new, None)) else _attribute(new))
            owner, name = found, "__init__"  # type: ignore[assignment]
        setattr(owner, name, _with_old_keywords(vars(owner)[name], renamed))


def _renamed(module: str, name: str) -> Any:
    if (now := _NAMES.get(module, {}).get(name)) is None:
        raise AttributeError(f"module {module!r} has no attribute {name!r}")
    if not isinstance(now, str):
        return now
    home, _, new = now.rpartition(":")
    return getattr(importlib.import_module(f"steelyard.{home}" if home else module), new or name)


def _attribute(new: str) -> property:
    return property(lambda self: getattr(self, new), lambda self, value: setattr(self, new, value))


def _with_old_keywords(function: Any, renamed: Mapping[str, str]) -> Any:
    if isinstance(function, classmethod):
        return classmethod(_with_old_keywords(function.__func__, renamed))

    @functools.wraps(function)
    def call(*args: Any, **keywords: Any) -> Any:
        return function(*args, **{renamed.get(name, name): value for name, value in keywords.items()})

    vars(call)["renamed"] = renamed
    return call
