"""The contract between the watched process and ours: records out, a plan in."""
