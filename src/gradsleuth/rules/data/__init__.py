"""The inputs, the labels, and how they are split and batched."""
