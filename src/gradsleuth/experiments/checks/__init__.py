"""The experiments themselves, each on tapes or on rows that a training was given."""
