"""`@pytest.mark.gradsleuth`. pytest loads this file in every suite, so it imports only pytest."""

from collections.abc import Generator, Iterable
from typing import Any

import pytest


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line(
        "markers",
        "gradsleuth(fail_on='warning', select=None, ignore=None): watch the training in this "
        "test, and fail it on a finding or if nothing trained",
    )


# The newer `wrapper=True` would stop every suite on a pytest that predates it.
@pytest.hookimpl(hookwrapper=True, trylast=True)
def pytest_runtest_call(item: pytest.Item) -> Generator[None, Any, None]:
    marker = item.get_closest_marker("gradsleuth")
    if marker is None:
        yield
        return
    from gradsleuth.errors import UsageError

    try:
        watch = _watch(*marker.args, **marker.kwargs)
    except (UsageError, TypeError) as error:
        (yield).force_exception(_failure(f"@pytest.mark.gradsleuth: {error}"))
        return
    watch.__enter__()
    outcome = yield
    watch.__exit__(*(outcome.excinfo or (None, None, None)))
    if outcome.excinfo is None and watch.failed:
        outcome.force_exception(_failure(watch.text()))
    elif watch.findings:
        item.add_report_section("call", "gradsleuth", watch.text())


def _watch(
    fail_on: str | None = None,
    *,
    select: Iterable[str] | None = None,
    ignore: Iterable[str] | None = None,
) -> Any:
    from gradsleuth.integrations.watched_test import WatchedTest

    return WatchedTest(fail_on, select, ignore)


def _failure(text: str) -> BaseException:
    return pytest.fail.Exception(text, pytrace=False)
