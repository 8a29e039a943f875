"""Keeps the step at which a run broke, and replays it."""
