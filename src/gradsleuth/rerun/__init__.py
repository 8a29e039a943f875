"""Trials: executes the script with a change, and says what that did to its figures."""
