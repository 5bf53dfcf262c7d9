"""Using a metric to decide: compare, rank, check and diagnose."""
