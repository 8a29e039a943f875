"""Observers that record what two executions are compared by."""
