"""Faults in a job of several processes."""
