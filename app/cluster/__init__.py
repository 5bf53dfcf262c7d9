"""Scoring on a Dask cluster. docs/cluster.md describes it."""

from importlib.util import find_spec

from steelyard.core.errors import InputError
from steelyard.core.extras import install_command

if find_spec("distributed") is None:
    raise InputError(f"Scoring on a cluster needs Dask. Run: {install_command('dask')}")

from steelyard.cluster.driver import ClusterScorer

__all__ = ["ClusterScorer"]
