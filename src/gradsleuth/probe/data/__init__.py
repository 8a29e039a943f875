"""Batches, the identity of their rows, and our own score for them."""
