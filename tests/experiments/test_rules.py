from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from experiments.experimenting import experiment_on, experiment_on_script
from scripts import toy
from torch import nn
from watching import marked_lines, watch_script

import gradsleuth
from gradsleuth.diagnose.checklist import checklist
from gradsleuth.rules.catalogue import catalogue
from gradsleuth.trace.experiments import RateSweep

FOLDER = Path(__file__).parent / "scripts"
RULES = [rule.name for rule in catalogue().values() if rule.family == "experiment"]
# A task that is too hard would look the same.
UNPROVEN = {"fires_sorted_before_the_split"}
# The experiment is made, and declines to judge for this reason.
UNJUDGED = {
    "quiet_linear_model_on_noise": "too small to memorise",
    "quiet_masked_language_model": "not the inputs shifted",
    "quiet_mixup": "one hard label",
}


def scripts(kind):
    paths = sorted(FOLDER.glob(f"*/{kind}_*.py"))
    return pytest.mark.parametrize("path", paths, ids=[f"{p.parent.name}/{p.stem}" for p in paths])


@pytest.mark.parametrize("rule", RULES)
def test_each_rule_has_two_faults_and_a_look_alike(rule):
    assert len(list(FOLDER.glob(f"{rule}/fires_*.py"))) >= 2
    assert list(FOLDER.glob(f"{rule}/quiet_*.py"))


@scripts("fires")
def test_fires_at_its_line(path):
    result, _ = experiment_on_script(path, select=("experiment",))
    found = result.findings
    assert [f.rule for f in found] == [path.parent.name], result.findings
    assert found[0].file == str(path)
    assert found[0].line in marked_lines(path)
    proven = path.stem not in UNPROVEN
    assert found[0].verdict == ("confirmed" if proven else "untested")
    assert (found[0].proof is not None) == proven


@scripts("quiet")
def test_is_silent_on_a_look_alike(path):
    result, _ = experiment_on_script(path)
    own = result.checks[path.parent.name]
    assert own.status == ("skipped" if path.stem in UNJUDGED else "passed"), own
    assert UNJUDGED.get(path.stem, "") in own.reason
    assert not [rule for rule in RULES if result.checks[rule].status == "failed"]
    assert not [rule for rule in RULES if "a bug" in result.checks[rule].reason]


def test_the_rules_are_skipped_without_the_experiments():
    watch, _ = watch_script(FOLDER / "wrong-gradient" / "fires_softplus_slope.py")
    assert {watch.checks[rule] for rule in RULES} == {"skipped"}


def train_at(rate, steps, kind=torch.optim.Adam):
    def train():
        x, y, _, _ = toy.classes(2048)
        model = nn.Sequential(nn.Linear(16, 32), nn.Tanh(), nn.Linear(32, 4))
        optimizer = kind(model.parameters(), rate)
        for rows in torch.randint(2048, (steps, 32)):
            optimizer.zero_grad()
            F.cross_entropy(model(x[rows]), y[rows]).backward()
            optimizer.step()

    return experiment_on(train)


@pytest.mark.parametrize(("rate", "rule"), [(2e-4, "lr-too-low"), (10.0, "lr-too-high")])
def test_a_sweep_settles_the_rate_and_gives_the_range(rate, rule):
    result, _ = train_at(rate, 150)
    assert result.findings[0].rule == rule
    assert result.findings[0].help.startswith("use a rate")


def test_a_usual_rate_that_learns_slowly_is_a_note():
    result, _ = train_at(0.01, 150, torch.optim.SGD)
    assert [(f.rule, f.severity) for f in result.findings] == [("lr-too-low", "note")]
    larger = next(item for item in checklist(result) if item.name == "a larger rate")
    assert larger.detail.endswith("it may be mere tuning")


def test_a_usual_rate_that_moves_the_weights_a_little_is_a_note_without_a_sweep():
    torch.manual_seed(0)
    x = torch.randn(25_600, 16)
    y = (x[:, :1] + torch.randn(len(x), 1) > 0).float()
    with gradsleuth.watch(quiet=True) as watch:
        model = nn.Sequential(nn.Linear(16, 32), nn.ReLU(), nn.Linear(32, 32), nn.ReLU())
        model.append(nn.Linear(32, 1))
        optimizer = torch.optim.SGD(model.parameters(), 0.018)
        for inputs, labels in zip(x.split(64), y.split(64), strict=True):
            optimizer.zero_grad()
            F.binary_cross_entropy_with_logits(model(inputs), labels).backward()
            optimizer.step()
    assert [(f.rule, f.severity) for f in watch.findings] == [("lr-too-low", "note")]


def test_a_low_rate_that_gets_there_in_the_end_is_not_blamed_for_a_short_sweep():
    result, run = train_at(5e-4, 1500)
    assert run.all(RateSweep)[0].failed
    assert not result.findings
