"""Reproductions of the studies in two papers: their experiments, tables and figures."""
