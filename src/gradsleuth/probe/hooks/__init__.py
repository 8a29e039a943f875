"""The patches. Each turns calls into torch into events for the observers."""
