"""Ways in other than the command line."""
