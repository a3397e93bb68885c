"""Measurements against baselines, on a sandbox cluster. Not in the wheel."""
