"""Chooses which cases of a heavy test `make test` runs."""

import pytest


def slow_except(quick, names):
    """Each name as a case. All but the quick ones are left to `make test-slow`."""
    assert set(quick) <= set(names)
    return [pytest.param(name, marks=() if name in quick else pytest.mark.slow) for name in names]
