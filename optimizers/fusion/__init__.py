"""From candidates' scores to weights, and their held-out agreement. Start at `fitting.fuse`."""
