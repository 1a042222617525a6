"""Validated models of `params.yaml` and of the training recipes."""
