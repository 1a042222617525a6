"""Benchmarks that compare the speed of vmmr with that of alternative implementations."""
