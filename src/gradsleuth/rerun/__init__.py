"""Executes the user's command again and again, each time in a throwaway copy."""
