"""The search, on real executions: what it confirms, what it refuses, and what `fix` then writes."""

import io
import json

import pytest
from diagnose.executing import edit, executing

from gradsleuth.diagnose.fix import fix
from gradsleuth.diagnose.gains import (
    Gain,
    gain_of,
    games_the_figure,
    hidden_error,
    is_tuning,
    size_of,
)
from gradsleuth.diagnose.loop import diagnose
from gradsleuth.judge.apply import code_of
from gradsleuth.report.json_report import render_json
from gradsleuth.report.terminal import Terminal
from gradsleuth.rerun.fairness.tampering import tampering
from gradsleuth.rerun.figures import OWN, Figure
from gradsleuth.rerun.trial import trial
from gradsleuth.rules.flow.graph import flow_of
from gradsleuth.store import saved

# The label is the sign of the first step, which only a state that is carried on can remember.
RECALL = """\
import torch
from torch import nn
torch.manual_seed(0)
x = torch.randn(500, 3, 1)
y = (x[:, 0, 0] > 0).long()

class Reader(nn.Module):
    def __init__(self):
        super().__init__()
        self.cell, self.head = nn.GRUCell(1, 8), nn.Linear(8, 2)

    def forward(self, x):
        state = x.new_zeros(len(x), 8)
        for t in range(3):
            new = self.cell(x[:, t], state)
        return self.head(new)

model = Reader()
optimizer = torch.optim.Adam(model.parameters(), 0.05)
for step in range(50):
    rows = torch.randint(300, (32,))
    optimizer.zero_grad()
    nn.functional.cross_entropy(model(x[rows]), y[rows]).backward()
    optimizer.step()
with torch.no_grad():
    print("val_acc", (model(x[300:]).argmax(1) == y[300:]).float().mean().item())
"""
CARRIED = RECALL.replace("new = self", "state = self").replace("head(new)", "head(state)")


def test_a_suspicion_becomes_a_finding_by_its_edit_and_fix_writes_that_edit(tmp_path):
    with executing(tmp_path, RECALL) as (executor, first):
        assert "stale-value" not in [finding.rule for finding in first.result.findings]
        result = diagnose(executor, tmp_path / "saved")
        mended = fix(executor, first).version

    [found] = result.findings
    assert (found.rule, found.line, found.verdict) == ("stale-value", 15, "confirmed")
    assert found.proof.before > 0.4 > 0.1 > found.proof.after
    assert "seeds" in found.proof.measure
    assert json.loads(render_json(result))["suspicions"] == []
    assert saved.load_result(tmp_path / "saved", executor.config).findings == result.findings
    assert "self.cell(x[:, t], new)" in mended.patch.texts[str(tmp_path / "train.py")]


@pytest.mark.slow
def test_a_suspicion_whose_edit_does_not_help_is_listed_and_is_no_alarm(tmp_path):
    hopeless = RECALL.replace("(x[:, 0, 0] > 0).long()", "torch.randint(2, (500,))")
    with executing(tmp_path, hopeless) as (executor, _):
        result = diagnose(executor, tmp_path / "saved")

    document, screen = json.loads(render_json(result)), io.StringIO()
    assert not {"stale-value", "wrong-operation"} & {f["rule"] for f in document["findings"]}
    listed = [(one["rule"], one["line"], one["severity"]) for one in document["suspicions"]]
    assert ("stale-value", 15, "note") in listed
    Terminal(screen).report(result)
    assert "Nothing was proven" in screen.getvalue()


@pytest.mark.slow
def test_a_wrong_index_is_found_with_no_rule_for_it(tmp_path):
    source = CARRIED.replace("x[:, t]", "x[:, -1]")
    with executing(tmp_path, source) as (executor, _):
        found = diagnose(executor, tmp_path / "saved").findings[0]

    assert (found.rule, found.line, found.verdict) == ("wrong-operation", 15, "confirmed")
    assert found.proof.after < found.proof.before / 2


@pytest.mark.slow
def test_a_gain_from_an_easier_test_or_from_a_rate_proves_nothing(tmp_path):
    slow = CARRIED.replace("0.05", "0.003")
    easier = slow.replace("y = (", "x[:, 0] *= 9\ny = (")
    with executing(tmp_path, slow) as (executor, first):
        eased = trial(executor, first, edit(tmp_path, easier))
        faster = trial(executor, first, edit(tmp_path, slow.replace("0.003", "0.015")))
        gain = gain_of(faster.pairs[0], faster.terms.measure)

        assert [one.kind for one in tampering(*eased.pairs[0])] == ["inputs"]
        assert not tampering(*faster.pairs[0])
        assert gain.size > 0.5
        assert is_tuning(executor, faster, gain)


def test_a_slip_may_not_change_the_formula_of_the_figure_that_it_gains_in(tmp_path):
    turned, gain = RECALL.replace("== y[300:]", "!= y[300:]"), Gain(f"{OWN}val_acc", 0.9)
    with executing(tmp_path, RECALL) as (executor, first):
        assert games_the_figure(executor, first, edit(tmp_path, turned), gain)
        assert not games_the_figure(executor, first, edit(tmp_path, CARRIED), gain)


@pytest.mark.slow
def test_an_error_that_was_hidden_shows_on_a_second_seed_too(tmp_path):
    harder = CARRIED.replace("0] > 0)", "0] + 0.4 * torch.randn(500) > 0)")
    with executing(tmp_path, CARRIED) as (executor, first):
        proof = hidden_error(executor, trial(executor, first, edit(tmp_path, harder)))
        alike = trial(executor, first, edit(tmp_path, CARRIED.replace("0.05", "0.051")))

        assert hidden_error(executor, alike) is None
    assert "seeds" in proof.measure
    assert abs(proof.after - proof.before) > 0.04


@pytest.mark.parametrize(
    ("kind", "old", "new", "scale", "size"),
    [
        ("share", 0.4, 0.1, 500, 0.75),
        ("share", 0.03, 0.0, 500, 0.0),
        ("share", 0.9, 0.6, 500, 0.75),
        ("score", 0.6, 0.9, 0, 0.75),
        ("loss", 8.0, 0.9, 1.0, 0.1),
        ("loss", 0.8, 0.2, 1.0, 0.75),
    ],
)
def test_a_gain_is_the_share_of_the_error_that_is_gone(kind, old, new, scale, size):
    assert size_of(Figure(kind, old, scale), Figure(kind, new, scale)) == pytest.approx(size)


@pytest.mark.slow
@pytest.mark.parametrize("fork", ["1", "0"], ids=["forked", "new-process"])
def test_values_are_followed_through_a_loaders_workers(tmp_path, monkeypatch, fork):
    monkeypatch.setenv("GRADSLEUTH_FORK", fork)
    source = """\
import torch
class Rows(torch.utils.data.Dataset):
    def __len__(self):
        return 40
    def __getitem__(self, i):
        row = torch.full((2,), i / 40)
        row.clamp(max=0.5)
        return row
model = torch.nn.Linear(2, 1)
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
for x in torch.utils.data.DataLoader(Rows(), 4, num_workers=2):
    optimizer.zero_grad()
    model(x).square().mean().backward()
    optimizer.step()
"""
    with executing(tmp_path, source) as (_, first):
        flow = flow_of(first.result.main_run, code_of(first.result.main_run))

    assert 6 in {node.lineno for node in flow.nodes_behind_loss}


@pytest.mark.slow
def test_a_script_that_fails_only_when_traced_runs_untraced_and_the_report_says_so(tmp_path):
    reads_bytecode = CARRIED + "assert len(Reader.forward.__code__.co_names) < 6\n"
    with executing(tmp_path, reads_bytecode) as (executor, first):
        result = diagnose(executor, tmp_path / "saved")

    assert first.works
    assert result.checks["stale-value"].status == "skipped"
    assert any("could not be traced" in problem for problem in result.problems)


LOUDNESS = """\
import torch
from torch import nn
torch.manual_seed(0)
y = torch.arange(600) % 2
x = torch.randn(600, 32) * (1 + 2 * y[:, None])

class Listener(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm = nn.InstanceNorm1d(1)
        self.head = nn.Linear(1, 2)

    def forward(self, x):
        return self.head(self.norm(x[:, None]).abs().mean(2))

model = Listener()
optimizer = torch.optim.Adam(model.parameters(), 0.1)
for step in range(100):
    rows = torch.randint(400, (32,))
    optimizer.zero_grad()
    nn.functional.cross_entropy(model(x[rows]), y[rows]).backward()
    optimizer.step()
with torch.no_grad():
    print("val_acc", (model(x[400:]).argmax(1) == y[400:]).float().mean().item())
"""


def test_a_norm_that_takes_away_what_the_labels_depend_on(tmp_path):
    with executing(tmp_path, LOUDNESS) as (executor, _):
        result = diagnose(executor, tmp_path / "saved")

    [found] = [finding for finding in result.findings if finding.severity != "note"]
    assert (found.rule, found.line, found.verdict) == ("weakened-model", 10, "confirmed")
    assert result.health.reference.learner == "levels"
