"""Experiments on a training step. They run in the user's process, and never under `run`."""
