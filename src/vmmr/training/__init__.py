"""Training for each model family. `train.train_model` is the entry point."""
