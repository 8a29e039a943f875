"""Findings are made up here, so that each verdict is reached whatever the rules come to say."""

import contextlib
from dataclasses import replace

import pytest
from sandboxed import write
from toy_training import script

from gradsleuth.config import Config
from gradsleuth.diagnose import verdicts
from gradsleuth.findings import Finding, Proof, Ruling
from gradsleuth.judge.apply import judge
from gradsleuth.rerun.comparison import compare
from gradsleuth.rerun.execution import Change, Executor
from gradsleuth.rerun.inside.seeds import STRIDE
from gradsleuth.sandbox.confine import why_unconfined

pytestmark = pytest.mark.slow


@contextlib.contextmanager
def executing(folder, text):
    write(folder, {"train.py": text})
    options = {"steps": 1000, "budget": 600, "confined": why_unconfined() is None}
    with contextlib.chdir(folder), Executor(["train.py"], Config(), **options) as executor:
        yield executor, executor.execute()


def edit(folder, text):
    return Change("an edit", {str(folder / "train.py"): text.encode()})


def made_up(rule, severity):
    return Finding(rule, severity, "", None, "", "")


def test_what_a_useless_or_failing_remedy_does_to_a_fact_and_to_a_suspicion(tmp_path, monkeypatch):
    def verdict(finding, text):
        monkeypatch.setattr(verdicts, "changes_for", lambda *_: [edit(tmp_path, text)])
        return verdicts.rule_on(executor, baseline, finding)

    fact, suspicion = made_up("missing-zero-grad", "error"), made_up("lr-too-high", "warning")
    with executing(tmp_path, script()) as (executor, baseline):
        useless, failing = script(before="# nothing"), script(after="open('nowhere')")
        ruling = verdict(fact, useless)
        assert ruling.verdict == "no-effect"
        # The script sets no seed, and yet two executions agree to the last digit.
        assert ruling.proof.before == ruling.proof.after
        assert verdict(suspicion, useless).verdict == "withdrawn"
        ruling = verdict(suspicion, failing)
        assert ruling.verdict == "inconclusive"
        assert "FileNotFoundError" in ruling.proof.measure
        executor.budget = 0
        assert "--budget" in verdict(suspicion, useless).proof.measure


def test_a_gain_that_leaves_the_fault_confirms_nothing_and_a_ruling_is_applied(
    tmp_path, monkeypatch
):
    with executing(tmp_path, script(clear="")) as (executor, baseline):
        assert baseline.works, baseline.stderr + str(baseline.result.problems)
        [finding] = baseline.result.findings
        gentler = script(clear="").replace("lr=0.1, momentum=0.9", "lr=0.01")
        monkeypatch.setattr(verdicts, "changes_for", lambda *_: [edit(tmp_path, gentler)])
        ruling = verdicts.rule_on(executor, baseline, finding)
    assert ruling.verdict == "inconclusive"
    assert ruling.proof.after < ruling.proof.before
    withdrawn = Ruling(finding.rule, finding.file, finding.line, "withdrawn", Proof(""))
    result = judge(baseline.result.runs, Config(), rulings=[withdrawn])
    assert finding.rule not in [other.rule for other in result.findings]
    assert result.checks[finding.rule].status == "passed"
    elsewhere = judge(baseline.result.runs, Config(), rulings=[replace(withdrawn, line=1)])
    assert elsewhere.findings == baseline.result.findings


@pytest.mark.parametrize(
    ("scores", "outcome"), [((0.56, 0.55, 0.57), "better"), ((0.56, 0.42, 0.5), "same")]
)
def test_a_small_gap_is_settled_over_further_seeds(tmp_path, scores, outcome):
    def scoring(values):
        line = f"print('test_f1', {values}[torch.initial_seed() // {STRIDE}])"
        return script(before="torch.manual_seed(7)", epochs=1, after=line)

    with executing(tmp_path, scoring((0.5, 0.5, 0.5))) as (executor, baseline):
        after = executor.execute(edit(tmp_path, scoring(scores)))
        comparison = compare(executor, baseline, after, made_up("lr-too-low", "warning"))
    assert comparison.outcome == outcome
    assert "seeds" in comparison.proof.measure
