"""Dataset reading, image decoding, labels, splits and the selection of shared classes."""
