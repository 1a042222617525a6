"""Vehicle type and viewpoint classification with HOG features and boosting (Azim et al.).

This package does not import torch or scikit-learn.
"""
