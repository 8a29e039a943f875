"""Faults in the labels of a language model."""
