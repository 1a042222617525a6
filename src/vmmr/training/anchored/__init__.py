"""Training for the `anchored` family: fitting heads on a frozen backbone's features.

In tensor shapes, N is the image count, D the feature dimension, C the class count and S the
subclass count.
"""
