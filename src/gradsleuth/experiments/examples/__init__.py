"""Keeps a few rows as the model receives them, for `inspect` alone."""
