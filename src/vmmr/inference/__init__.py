"""Prediction through the `Classifier` protocol. Imports neither torch nor a model family."""
