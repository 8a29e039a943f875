"""The lines on the run's health, under the findings."""

import io
from dataclasses import replace

import pytest
from reporting import HEALTHY, LOOP, MODEL, SETUP
from watching import watch_script

from gradsleuth.report.terminal import Terminal

HINT = "If you expected better"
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
    def of(source):
        (script := tmp_path / "train.py").write_text(source)
        watch, crash = watch_script(script)
        assert crash is None
        result = replace(watch._finished, command=("train.py",))
        Terminal(text := io.StringIO(), width=200).report(result)
        return text.getvalue()

    return of


def test_a_run_that_learns_is_not_sent_to_diagnose(summary):
    text = summary(HEALTHY)
    assert "a constant prediction scores" in text
    assert HINT not in text and "not judged" not in text


def test_a_model_that_fails_only_in_validation_is_sent_to_diagnose(summary):
    text = summary(f"{SETUP}y[600:] = torch.randint(4, (300,))\n{MODEL}{LOOP}")
    assert "in training" in text and HINT in text and "No findings" in text


def test_a_loss_that_is_not_judged_says_so(summary):
    weighted = "y[rows], reduction='none').tanh().mean()"
    assert "not judged, since the loss is not" in summary(HEALTHY.replace("y[rows])", weighted))


def test_the_optimizer_that_is_shown_is_named(summary):
    short = LOOP.replace("range(6)", "range(1)")
    assert "2 optimizers, built on line 18" in summary(HEALTHY + MODEL + short)


def test_a_samplers_step_is_no_validation(summary):
    assert "validation" not in summary(SAMPLER)
    assert "validation" in summary(SAMPLER.replace("x - 0.1 * model(x)", "x - model(x)"))
