"""What `diagnose` and `fix` say agrees with the figures that they show."""

from dataclasses import replace

import pytest
from toy_training import script
from watching import watch_script

from gradsleuth.diagnose import fix_report
from gradsleuth.diagnose.acceptance import Assessment
from gradsleuth.diagnose.checklist import checklist
from gradsleuth.diagnose.fix import Outcome, Repair, Version
from gradsleuth.findings import Check, Finding, Proof
from gradsleuth.source.patch import Patch
from gradsleuth.trace.experiments import RateSweep, Trial

HOT = Finding("lr-too-high", "warning", "", None, "", "")
STALE = Finding("missing-zero-grad", "error", "", None, "", "", explains=("lr-too-high",))


@pytest.mark.parametrize(
    ("finding", "own_skill", "status"),
    [(HOT, 0.1, "failed"), (HOT, 0.9, "skipped"), (STALE, 0.9, "skipped")],
)
def test_a_rate_fails_only_if_the_other_did_better(finding, own_skill, status, tmp_path):
    (path := tmp_path / "train.py").write_text(script(epochs=1))
    watch, _ = watch_script(path)
    trials = (Trial(0.01, 1.0, None, 0.6), Trial(0.1, 1.0, None, own_skill))
    watch._store.add([RateSweep(status="passed", summary="", current=0.1, trials=trials)])
    checks = {**watch._finished.checks, "lr-too-high": Check("failed")}
    items = checklist(replace(watch._finished, findings=(finding,), checks=checks))
    assert {item.name: item.status for item in items}["a smaller rate"] == status


@pytest.mark.parametrize(
    ("compared", "verdict", "word"),
    [("better", "confirmed", "fixed"), ("unsettled", "inconclusive", "edited")],
)
def test_what_is_inconclusive_is_not_called_fixed(compared, verdict, word):
    assessment = Assessment(True, compared, Proof("the figures"), "")
    outcome = Outcome(Version(None, (Repair(STALE, Patch("clear", {}), assessment),)), ())
    [ruling] = fix_report.rulings(outcome, (STALE,))
    assert ruling.verdict == verdict
    assert next(fix_report.lines(outcome)) == f"{word}[missing-zero-grad]: clear"
