"""The learned metric, its file and its reward."""
