"""What the script was told: its config objects, and the files that they came from."""
