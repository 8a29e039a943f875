"""The way from a held-out output to a printed figure, and what can go wrong on it."""
