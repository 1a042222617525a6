"""Metrics, significance tests, the promotion gate and the report."""
