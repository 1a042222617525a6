"""Canonical names of makes, models, types and views."""
