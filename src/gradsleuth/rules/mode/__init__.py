"""Train mode and eval mode."""
