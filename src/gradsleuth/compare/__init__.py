"""`compare`: is a change better or worse, where do the runs part, and which hunk did it."""
