"""GentleBoost.C and SAMME.R on HOG features. Does not import torch."""
