"""Faults that only an experiment can show. They need `gradsleuth diagnose`."""
