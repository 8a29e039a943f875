"""Every hook in turn throws. The observers have the same test among the probe's."""

import copy
import pickle

import pytest
import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import gradsleuth
from gradsleuth.probe import sleep
from gradsleuth.probe.hooks import (
    backward,
    forward,
    loaders,
    losses,
    optimizers,
    provenance,
    rescaling,
    schedulers,
)
from gradsleuth.probe.hooks.base import Hook
from gradsleuth.probe.observers.all import OBSERVERS

HOOKS = [
    (kind, method)
    for module in (
        backward,
        forward,
        loaders,
        losses,
        optimizers,
        provenance,
        rescaling,
        schedulers,
    )
    for kind in vars(module).values()
    if isinstance(kind, type) and issubclass(kind, Hook) and kind.__module__ == module.__name__
    for method in ("enter", "leave")
    if method in vars(kind)
]
STEPS = [(optimizers, "_begin"), (optimizers, "_end")]
SLEEPING = [
    *((sleep.Sleep, name) for name in ("note", "watched", "missed", "may_begin")),
    *(
        (kind, event)
        for kind in OBSERVERS
        for event in (
            "sleep_until",
            "wants_glimpses",
            "on_plain_steps",
            "on_unwatched_backward",
            "on_unwatched_step",
            "on_wake",
        )
        if event in vars(kind)
    ),
]


def train_with_everything():
    """Two steps, through every function that the probe wraps."""
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(4, 4), nn.Dropout(), nn.Linear(4, 1))
    model[1].forward = lambda x: nn.functional.dropout(x)
    nn.init.ones_(model[0].bias)
    model.load_state_dict(copy.deepcopy(model).state_dict())
    pickle.dumps(model[0])
    attention = nn.MultiheadAttention(4, 1).eval()
    torch.utils.swap_tensors(torch.ones(1), torch.zeros(1))
    torch.compile(disable=True)
    optimizer = torch.optim.Adam(model.parameters())
    optimizer.load_state_dict(optimizer.state_dict())
    scheduler, scaler = torch.optim.lr_scheduler.StepLR(optimizer, 1), torch.amp.GradScaler("cpu")
    for x, y in DataLoader(TensorDataset(torch.randn(8, 4), torch.randn(8, 1)), 4, shuffle=True):
        optimizer.zero_grad()
        torch.autograd.grad(model(x).sum(), model[0].weight)
        output = model(x)
        attention(x, x, x)
        scaler.scale(nn.functional.mse_loss(output, y)).backward()
        scaler.unscale_(optimizer)
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        scaler.step(optimizer)
        scaler.update()
        scheduler.step()
    return [*model.eval().state_dict().values(), torch.get_rng_state()]


def train_until_it_sleeps():
    torch.manual_seed(0)
    model = nn.Linear(4, 1)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    rows = torch.randn(3, 4, 4)
    for step in range(130):
        x = rows[step % 3]
        optimizer.zero_grad()
        loss = nn.functional.mse_loss(model(x), x[:, :1])
        if step % 7 == 0:
            model.state_dict()
        loss.backward()
        optimizer.step()
    return [*model.parameters(), torch.get_rng_state()]


@pytest.mark.parametrize(
    ("train", "owner", "name"),
    [
        *((train_with_everything, *place) for place in HOOKS + STEPS),
        *((train_until_it_sleeps, *place) for place in SLEEPING),
    ],
    ids=lambda part: getattr(part, "__name__", part),
)
def test_a_hook_that_throws_is_reported_and_changes_nothing(train, owner, name, monkeypatch):
    def throw(*_, **__):
        raise ZeroDivisionError("planted")

    plain = train()
    monkeypatch.setattr(owner, name, throw)
    with gradsleuth.watch(quiet=True) as run:
        watched = train()

    assert all(torch.equal(a, b) for a, b in zip(plain, watched, strict=True))
    assert any("planted" in problem for problem in run._finished.problems)
    assert [finding.rule for finding in run.findings if finding.severity != "note"] == []
    assert not torch.overrides.has_torch_function((torch.ones(1),))
