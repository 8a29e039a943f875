"""The value trace: follows the data through the user's own code, expression by expression."""
