"""Every rule, on scripts that hold its fault and on correct look-alikes.

tests/scripts/<rule>/fires_*.py holds that one mistake, on a line that ends in `# here`.
quiet_*.py is correct, and no rule at all may raise an alarm on it.
"""

import io
import os
import re

import pytest
from syrupy.extensions.amber import AmberSnapshotExtension
from watching import SCRIPTS, marked_lines, watched_once

from gradsleuth.judge.apply import BUG
from gradsleuth.report.diagnostic import diagnostic
from gradsleuth.rules.catalogue import catalogue

FIRES = sorted(SCRIPTS.glob("*/fires_*.py"))
QUIET = sorted(SCRIPTS.glob("*/quiet_*.py"))
# These need an experiment, several processes, a signal or certain hardware, and are tested apart.
ELSEWHERE = {"amp-no-benefit", "cpu-build-mismatch", "monitor-inverted"} | {
    rule.name
    for rule in catalogue().values()
    if rule.family in ("experiment", "flow", "distributed", "assistant")
}
# A measured figure, as against a count. Its last digits depend on the CPU.
MEASURED = re.compile(r"(-?\d+(?:\.\d+)?(?:e-?\d+|(?=%))|-?\d+\.\d+)")
FIGURE = re.compile(r"(?<![\w.`])-?\d+(,\d{3})*(\.\d+)?(e-?\d+)?(?![\w`])")
# These quote a timing, or a run so unstable that rounding changes its course.
UNREPEATABLE = {"slow-transfer", "exploding-gradients"}


class CloseFigures(AmberSnapshotExtension):
    """The words and counts must be the same, and each measured figure within a tenth."""

    def matches(self, *, serialized_data, snapshot_data):
        new, old = MEASURED.split(serialized_data), MEASURED.split(snapshot_data)
        expected = pytest.approx(list(map(float, old[1::2])), rel=0.1)
        return new[::2] == old[::2] and list(map(float, new[1::2])) == expected


def name(path):
    return f"{path.parent.name}/{path.stem}"


def rendered(watch):
    result, text = watch._finished, io.StringIO()
    for line in diagnostic(result.findings[0], result, width=1000):
        plain = line.plain.replace(f"{SCRIPTS}/", "").replace("tests/scripts/", "")
        varies = result.findings[0].rule in UNREPEATABLE and ("= seen" in plain or "%" in plain)
        print(FIGURE.sub("N", plain) if varies else plain, file=text)
    return text.getvalue()


def assert_nothing_broke(watch):
    result = watch._finished
    assert not [problem for problem in result.problems if "failed" in problem]
    assert not [check.reason for check in result.checks.values() if BUG in check.reason]


@pytest.mark.parametrize("script", FIRES, ids=name)
def test_the_fault_is_the_one_finding_and_on_its_line(script, snapshot):
    watch, crash = watched_once(script)

    assert (crash is not None) == ("crash" in script.stem), crash
    assert_nothing_broke(watch)
    first, *others = watch.findings or [None]
    assert first is not None
    assert (first.rule, first.file) == (script.parent.name, str(script))
    assert first.line in marked_lines(script)
    assert [f.rule for f in others if f.severity != "note"] == []
    # Another torch draws other numbers from the same seed, and so shows other figures.
    if script == min(script.parent.glob("fires_*.py")) and "OTHER_TORCH" not in os.environ:
        assert rendered(watch) == snapshot(extension_class=CloseFigures)


@pytest.mark.parametrize(
    ("text", "same"),
    [
        ("in 120 steps 41% fell to 0.0312", True),
        ("in 121 steps 40% fell to 0.03", False),
        ("in 120 steps 60% fell to 0.03", False),
        ("in 120 steps 40% fell to 3e-3", False),
        ("in 120 steps 40% rose to 0.03", False),
    ],
)
def test_a_snapshot_notices_a_wrong_figure(text, same):
    kept = "in 120 steps 40% fell to 0.03"
    assert CloseFigures().matches(serialized_data=text, snapshot_data=kept) == same


@pytest.mark.parametrize("script", QUIET, ids=name)
def test_a_correct_look_alike_raises_no_alarm(script):
    watch, crash = watched_once(script)

    assert crash is None
    assert_nothing_broke(watch)
    assert [(f.rule, f.line, f.seen) for f in watch.findings if f.severity != "note"] == []


@pytest.mark.parametrize("rule", sorted(catalogue().keys() - ELSEWHERE))
def test_each_rule_has_two_faulty_scripts_and_a_look_alike(rule):
    assert sum(script.parent.name == rule for script in FIRES) >= 2
    assert any(script.parent.name == rule for script in QUIET)
