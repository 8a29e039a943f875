"""Where runs are kept on disk."""
