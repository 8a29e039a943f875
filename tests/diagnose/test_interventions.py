"""Each intervention must train as the same change to the source would."""

import contextlib

import pytest
import torch
from torch import nn

from gradsleuth.probe.attach import Session
from gradsleuth.trace.plan import Intervention, Plan

INTERVENER = "gradsleuth.rerun.inside.interventions:Intervener"


def train(lr=0.001, decay=0.5, clear=True, clip=None, prepare=lambda x: x, missing=False):
    torch.manual_seed(0)
    x, y = torch.randn(64, 3) * torch.tensor([1.0, 5.0, 0.1]) + 2, torch.randn(64, 1)
    if missing:
        x[3, 1] = torch.nan
    model = nn.Linear(3, 1)
    optimizer = torch.optim.SGD(model.parameters(), lr=lr, weight_decay=decay)
    scheduler = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.99)
    # Long enough for the probe to fall asleep.
    for _ in range(150):
        if clear:
            optimizer.zero_grad()
        nn.functional.mse_loss(model(prepare(x)), y).backward()
        if clip:
            nn.utils.clip_grad_norm_(model.parameters(), clip)
        optimizer.step()
        scheduler.step()
    return model.weight.detach()


def standardise(x):
    return (x - x.mean(0)) / x.std(0, correction=0)


@pytest.mark.parametrize(
    ("intervention", "fault", "remedy"),
    [
        (Intervention("rate", 0.1), {}, {"lr": 0.0001}),
        (Intervention("decay", 0.01), {}, {"decay": 0.005}),
        (Intervention("clip"), {}, {"clip": 1.0}),
        (Intervention("clear"), {"clear": False}, {"clear": True}),
        (Intervention("standardise"), {}, {"prepare": standardise}),
        (Intervention("fill"), {"missing": True}, {"prepare": torch.nan_to_num}),
    ],
)
def test_an_intervention_equals_its_edit(intervention, fault, remedy):
    with contextlib.ExitStack() as stack:
        session = Session(Plan(observers=(INTERVENER,), intervention=intervention), lambda _: None)
        stack.callback(session.close, "exit")
        weights = train(**fault)
    torch.testing.assert_close(weights, train(**fault | remedy))
    assert not torch.allclose(weights, train(**fault))


def train_steeply(style, clip):
    torch.manual_seed(0)
    x, model = torch.randn(32, 8), nn.Linear(8, 1)
    optimizer = torch.optim.SGD(model.parameters(), 0.01, fused=style == "fused and scaled")
    scaler = torch.amp.GradScaler("cpu", enabled=style.endswith("scaled"))

    def closure():
        scaler.scale(nn.functional.mse_loss(model(x), 100 * x[:, :1])).backward()
        if clip:
            scaler.unscale_(optimizer)
            nn.utils.clip_grad_norm_(model.parameters(), 1.0)

    for _ in range(4):
        optimizer.zero_grad()
        if style == "closure":
            optimizer.step(closure)
        elif style == "accumulated, closure by name":
            nn.functional.mse_loss(model(x), 100 * x[:, 1:2]).backward()
            optimizer.step(closure=closure)
        else:
            closure()
            scaler.step(optimizer)
            scaler.update()
    return model.weight.detach()


@pytest.mark.parametrize(
    "style", ["closure", "accumulated, closure by name", "scaled", "fused and scaled"]
)
def test_clipping_reaches_the_gradients_that_the_step_applies(style):
    session = Session(
        Plan(observers=(INTERVENER,), intervention=Intervention("clip")), lambda _: None
    )
    try:
        weights = train_steeply(style, clip=False)
    finally:
        session.close("exit")
    torch.testing.assert_close(weights, train_steeply(style, clip=True))
    assert not torch.allclose(weights, train_steeply(style, clip=False))
