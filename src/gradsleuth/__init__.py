"""Tells you why your PyTorch training does not work."""

__version__ = "0.1.0"
