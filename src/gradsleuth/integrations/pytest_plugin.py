"""`@pytest.mark.gradsleuth`.

pytest loads this file in every suite of the environment. So it imports only pytest, and uses
nothing that pytest 6 or pluggy 0.13 lacks: a hook wrapper there cannot fail a test.
"""

from __future__ import annotations

import pytest


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line(
        "markers",
        "gradsleuth(fail_on='warning', select=None, ignore=None): watch the training in this "
        "test, and fail it on a finding or if nothing trained",
    )


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_call(item: pytest.Item) -> None:
    marker = item.get_closest_marker("gradsleuth")
    if marker is None:
        return
    from gradsleuth.integrations.watched_test import run_watched

    plain = item.runtest

    def watched() -> None:
        __tracebackhide__ = True
        # A plugin that repeats the test comes through the hook again.
        item.runtest = plain  # type: ignore[method-assign]
        run_watched(item, marker)

    item.runtest = watched  # type: ignore[method-assign]
