"""Each observer turns events into one kind of record."""
