"""The bank's models are fetched by the same downloader as local LMs."""

from steelyard.core.lm.downloads import Checkpoint, weight_files

__all__ = ["Checkpoint", "weight_files"]
