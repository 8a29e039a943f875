"""Puts the guesses of a program that the user names to the test. `loop.ask` is the way in."""
