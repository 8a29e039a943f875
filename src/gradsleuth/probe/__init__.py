"""Observes training from inside the user's process. It records, and never judges."""
