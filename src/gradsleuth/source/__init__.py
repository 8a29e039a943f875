"""The user's code: what stands at a span, and how to change it safely."""
