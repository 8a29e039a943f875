"""The error that ends a command with status 2."""


class UsageError(Exception):
    """Something that the user can put right. Its text is the whole message."""
