"""Activations, gradients and updates. A threshold alone would cry wolf, so each needs harm."""
