"""Intervals, tests and resampling, as pure functions on arrays."""
