"""Learning-rate schedules, set against the steps really taken."""
