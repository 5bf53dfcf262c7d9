"""Scoring on a Dask cluster. docs/cluster.md describes it."""

from importlib.util import find_spec

from steelyard.core.errors import InputError

if find_spec("distributed") is None:
    raise InputError("--scheduler needs Dask. Install it with: pip install 'steelyard[dask]'")

from steelyard.cluster.driver import ClusterScorer

__all__ = ["ClusterScorer"]
