"""Activations, gradients and updates. A threshold alone fires on healthy runs, so each needs harm."""
