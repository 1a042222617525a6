"""Dataset statistics, and the audit of duplicates, labels and class names."""
