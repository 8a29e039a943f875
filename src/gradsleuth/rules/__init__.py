"""The rules. Each is a pure function from a run to findings, and its docstring is its manual page.

A module in one of the family packages is found by itself, so a new rule is one new file.
"""
