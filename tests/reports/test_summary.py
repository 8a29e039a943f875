"""The lines on the run's health, under the findings."""

import io
from dataclasses import replace

import pytest
from reporting import HEALTHY, LOOP, MODEL, SETUP, validated
from watching import watch_script

from gradsleuth.messages.phrases import figure
from gradsleuth.report.json_report import render_json
from gradsleuth.report.terminal import Terminal

HINT = "If you expected better"
BAD = "The figures are bad, and no cause was found"
UNVALIDATED = LOOP[: LOOP.index("    with torch.no_grad")]
AUTOENCODER = """\
x = x.sigmoid()
model = nn.Sequential(nn.Linear(8, 16), nn.Tanh(), nn.Linear(16, 8))
optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
def loss_of(rows):
    return nn.functional.binary_cross_entropy_with_logits(model(rows), rows, reduction="sum")
for rows in torch.randint(600, (120, 30)):
    optimizer.zero_grad()
    (loss_of(x[rows]) / 30).backward()
    optimizer.step()
with torch.no_grad():
    loss_of(x[600:]) / 300
"""
SAMPLER = """\
import torch
from torch import nn

torch.manual_seed(0)
model = nn.Linear(4, 4)
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
for _ in range(80):
    noise = torch.randn(32, 4)
    optimizer.zero_grad()
    nn.functional.mse_loss(model(0.1 * torch.randn(32, 4) + noise), noise).backward()
    optimizer.step()
with torch.no_grad():
    x = torch.randn(32, 4)
    x = x - 0.1 * model(x)
"""


@pytest.fixture
def summary(tmp_path):
    def of(source, **options):
        (script := tmp_path / "train.py").write_text(source)
        watch, crash = watch_script(script, **options)
        assert crash is None
        result = replace(watch._finished, command=("train.py",))
        Terminal(text := io.StringIO(), width=200).report(result)
        (tmp_path / "r.json").write_text(render_json(result))
        of.health = validated(tmp_path / "r.json")["health"]
        return text.getvalue()

    return of


def test_a_run_that_learns_is_not_sent_to_diagnose(summary):
    text = summary(HEALTHY)
    assert "a constant prediction scores" in text
    assert HINT not in text and "not judged" not in text


def test_a_model_that_fails_only_in_validation_is_sent_to_diagnose(summary):
    text = summary(f"{SETUP}y[600:] = torch.randint(4, (300,))\n{MODEL}{LOOP}")
    *_, counts, last = text.splitlines()
    assert "warning[validation-at-chance]" in text and last.startswith(BAD)
    assert counts.startswith("1 warning")
    assert "`gradsleuth diagnose train.py`" in last
    assert summary.health["unexplained"] in last


def test_bad_figures_never_read_as_no_findings(summary):
    source = f"{SETUP}y[600:] = torch.randint(4, (300,))\n{MODEL}{LOOP}"
    text = summary(source, select=["overfitting"])
    assert "No cause found" in text and "No findings" not in text


def test_a_short_run_at_chance_gets_a_note(summary):
    text = summary(
        f"{SETUP}y = torch.randint(4, (900,))\n{MODEL}{UNVALIDATED}".replace("0.1", "0.02")
    )
    assert "note[loss-at-chance]" in text and "warning" not in text


def test_a_modest_run_gets_a_hint_and_is_not_called_bad(summary):
    text = summary(f"{SETUP}y[::3] = torch.randint(4, (300,))\n{MODEL}{LOOP}")
    assert HINT in text and BAD not in text


def test_only_a_cause_of_that_harm_accounts_for_bad_figures(summary):
    wrecked = HEALTHY.replace("lr=0.1", "lr=1e9").replace("ReLU", "Identity")
    assert BAD not in summary(wrecked)
    assert BAD in summary(wrecked, select=["overfitting"])
    kept = "        kept.append(model(x))\n"
    shuffled = f"{SETUP}y[600:] = y[600:].flip(0)\nkept = []\n{MODEL}{UNVALIDATED}{kept}"
    text = summary(shuffled + LOOP.removeprefix(UNVALIDATED))
    assert "warning[graph-retained]" in text and BAD in text


def test_classes_that_were_never_trained_on_are_not_called_overfitting(summary):
    ordered = "order = y.argsort()[[*range(300), *range(300), *range(600, 900)]]\n"
    ordered += "x, y = x[order], y[order]\n"
    text = summary(f"{SETUP}{ordered}{MODEL}{LOOP.replace('range(6)', 'range(20)')}")
    assert "overfitting]" not in text and "warning[unseen-classes]" in text


def test_the_json_has_the_figures_of_the_summary(summary):
    text, health = summary(HEALTHY), summary.health
    loss, validation = health["loss"], health["validation"]
    assert f"{figure(loss['first'])} to {figure(loss['last'])}; a constant" in text
    assert loss["baseline"] == pytest.approx(1.38, abs=0.05)
    assert f"validation     loss {figure(validation['loss'])}" in text
    assert validation["held_out"] and 0 < validation["error"] < 0.15
    assert health["learning_rate"] == {"first": 0.1, "peak": 0.1, "last": 0.1, "optimizer": "SGD"}
    assert health["unexplained"] is None
    summary(SETUP + MODEL + UNVALIDATED)
    assert summary.health["validation"] is None
    summary(SETUP)
    assert set(summary.health.values()) == {None}


def test_a_score_on_the_training_rows_is_shown_as_such(summary):
    text = summary(HEALTHY.replace("600:", ":600").replace("held_out", "fitted"))
    assert "on inputs that were trained on" in text and "No findings" in text
    assert summary.health["validation"]["held_out"] is False


def test_a_reloaded_copy_is_validated_for_the_model_that_was_trained(summary):
    reloaded = (
        f"weights = model.state_dict()\n{MODEL.splitlines()[0]}\nmodel.load_state_dict(weights)\n"
    )
    scored = "with torch.no_grad():\n    (model(x[600:]).argmax(1) == y[600:]).sum()\n"
    summary(SETUP + MODEL + UNVALIDATED + reloaded + scored)
    assert summary.health["validation"]["error"] < 0.15


def test_validation_is_in_the_units_of_the_training_loss(summary):
    summary(SETUP + AUTOENCODER)
    loss, validation = summary.health["loss"], summary.health["validation"]
    assert validation["loss"] == pytest.approx(loss["last"], rel=0.05)


def test_a_loss_that_is_not_judged_says_so(summary):
    weighted = "y[rows], reduction='none').tanh().mean()"
    assert "not judged, since the loss is not" in summary(HEALTHY.replace("y[rows])", weighted))


def test_the_optimizer_that_is_shown_is_named(summary):
    short = LOOP.replace("range(6)", "range(1)")
    assert "2 optimizers, built on line 18" in summary(HEALTHY + MODEL + short)


def test_a_samplers_step_is_no_validation(summary):
    assert "validation" not in summary(SAMPLER)
    assert "validation" in summary(SAMPLER.replace("x - 0.1 * model(x)", "x - model(x)"))
