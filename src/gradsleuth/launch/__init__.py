"""Starts the user's command with the probe injected."""
