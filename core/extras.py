"""Telling users how to install an optional part."""

import re
import shlex
import sys
from importlib.metadata import requires


def install_command(extra: str) -> str:
    """The shell command that adds an extra of pyproject.toml to the environment that is running now."""
    return pip_install(*_packages(extra))


def pip_install(*arguments: str) -> str:
    return shlex.join([sys.executable, "-m", "pip", "install", *arguments])


def _packages(extra: str) -> list[str]:
    """They are named one by one, as Steelyard itself is installed from a clone and is not on PyPI."""
    packages = []
    for line in requires("steelyard") or []:
        package, _, marker = line.partition("; ")
        if marker == f'extra == "{extra}"':
            nested = re.fullmatch(r"steelyard\[(.+)\]", package)
            packages += [name for inner in nested[1].split(",") for name in _packages(inner)] if nested else [package]
    return packages
