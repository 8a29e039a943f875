"""The calls of the training loop, and their order."""
