"""All that leans on torch's private names, and the one way to patch it."""
