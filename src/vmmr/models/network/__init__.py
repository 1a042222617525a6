"""Torch networks: timm classifiers and vision transformers."""
