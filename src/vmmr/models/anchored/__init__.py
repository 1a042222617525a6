"""The `anchored` family: a linear probe and a zero-shot text classifier on a frozen backbone.

The probe is anchored in that its prior is centred on the text embeddings of the class names.

In tensor shapes, N is the image count, D the feature dimension, C the class count, S the subclass
count and P the prompt count.
"""
