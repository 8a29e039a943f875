"""Renders a result. No thresholds live here."""
