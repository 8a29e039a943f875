"""Rules that read the value trace: general facts about what a program does with its data."""
