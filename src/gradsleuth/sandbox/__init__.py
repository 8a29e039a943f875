"""Execute the user's script without touching their files or the network."""
