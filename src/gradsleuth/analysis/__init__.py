"""Folds trace records into a picture of the run that rules can question."""
