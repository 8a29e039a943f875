"""Applies the rules to runs, and folds what they find into one result."""
