"""How things are put into words for the user."""
