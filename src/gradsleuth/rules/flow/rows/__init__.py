"""Where the rows go: the mechanisms behind the rules on alignment, leakage and parity."""
