import textwrap

import pytest
from tracing import assert_found_and_mended, trace_source

PRELUDE = """
import copy
import io
import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)
x, x_val = torch.randn(64, 4), torch.randn(32, 4)
y, y_val = x[:, :1] * 2, x_val[:, :1] * 2

def train(model, optimizer, x=x, y=y):
    for rows in torch.randperm(len(x)).split(32):
        optimizer.zero_grad()
        F.mse_loss(model(x[rows]), y[rows]).backward()
        optimizer.step()

@torch.no_grad()
def validate(model, x=x_val, y=y_val):
    return F.mse_loss(model(x), y).item()
"""
BUILD = """
model = nn.Linear(4, 1)
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
"""
KEEP = """
best_model = None
best_loss = {start}
for epoch in range(4):
    train(model, optimizer)
    val_loss = validate(model)
    if val_loss {sign} best_loss:{mark}
        {update}
        best_model = {kept}
print("val_loss", validate(best_model or model))
"""
AVERAGE = """
ema = {made}
decay = {decay}
for epoch in range(12):
    train(model, optimizer)
    with torch.no_grad():
        for kept, live in zip({pair}):{mark}
            {blend}
print("val_loss", validate(ema))
"""
TARGET = """
target = copy.deepcopy(model){mark}
for step in range(12):
    with torch.no_grad():
        wanted = y + 0.5 * target(x)
    optimizer.zero_grad()
    F.mse_loss(model(x), wanted).backward()
    optimizer.step()
    {refresh}
"""
RESUME = """
def job(file, until):
    model = nn.Linear(4, 1)
    optimizer = torch.optim.Adam(model.parameters(), lr=0.1)
    schedule = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.8)
    first, step = 0, 0
    if file.tell():
        file.seek(0)
        saved = torch.load(file)
        model.load_state_dict(saved["model"])
        {restore}
        first = saved["epoch"]{mark}
    for epoch in range(first, until):
        {rate}
        train(model, optimizer)
        schedule.step()
        step += 1
    state = {{"model": model.state_dict(), "optimizer": optimizer.state_dict(), "epoch": until}}
    torch.save({{**state, "schedule": schedule.state_dict()}}, file)
    print("val_loss", validate(model))

file = io.BytesIO()
job(file, 3)
job(file, 5)
"""
FOLDS = """
from sklearn.model_selection import {splitter}
model = nn.Linear(4, 1){mark}
for fit, held in {splitter}(3).split(x):
    {reset}
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    train(model, optimizer, x[fit], y[fit])
    print("val_loss", validate(model, x[held], y[held]))
"""
RECURRENT = """
class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.rnn, self.state = nn.GRU(4, 1, batch_first=True), None
    def forward(self, x):
        out, state = self.rnn(x[:, None], self.state)  # here
        self.state = {kept}
        return out[:, 0]
model = Net()
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
for epoch in range(3):
    train(model, optimizer)
"""
NORMALISER = """
class Net(nn.Linear):
    def __init__(self):
        super().__init__(4, 1)
        self.centre = torch.zeros(4)  # here
    def forward(self, x):
        return super().forward(x - self.centre)
model = Net()
model.centre = x.mean(0)
train(model, torch.optim.SGD(model.parameters(), lr=0.1))
served = Net()
served.load_state_dict(model.state_dict())
print("val_loss", validate(served))
"""
FILTER = """
saved = nn.Sequential(nn.Linear(4, 1)).state_dict()
state = model.state_dict()
state.update({name: value for name, value in saved.items() if name in state})  # here
model.load_state_dict(state)
train(model, optimizer)
"""
HERE = "  # here"
OPTIMIZER = 'optimizer.load_state_dict(saved["optimizer"])'
BOTH = f'{OPTIMIZER}; schedule.load_state_dict(saved["schedule"])'


def keep(**changes):
    right = {"start": 'float("inf")', "sign": "<", "update": "best_loss = val_loss", "mark": ""}
    return BUILD + KEEP.format(**{**right, "kept": "copy.deepcopy(model)", **changes})


def average(**changes):
    right = {"made": "copy.deepcopy(model)", "decay": 0.85, "mark": ""}
    right |= {"pair": "ema.parameters(), model.parameters()"}
    right |= {"blend": "kept.copy_(decay * kept + (1 - decay) * live)"}
    return BUILD + AVERAGE.format(**(right | changes))


def resume(restore=BOTH, rate="", mark=HERE):
    return RESUME.format(restore=restore, rate=rate, mark=mark)


FAULTS = {
    "an inverted comparison": ("worst-kept", keep(start=0, sign=">", mark=HERE)),
    "a best that is never updated": ("worst-kept", keep(update="", mark=HERE)),
    "a best that nothing beats": ("worst-kept", keep(start="0" + HERE)),
    "the best model is the live one": ("broken-copy", keep(kept="model" + HERE)),
    "the average is the live model": ("broken-copy", average(made="copy.copy(model)" + HERE)),
    "exchanged weights": ("broken-copy", average(blend="kept.lerp_(live, decay)" + HERE)),
    "exchanged weights, written out": (
        "broken-copy",
        average(blend="kept.data = (1 - decay) * kept.data + decay * live.data" + HERE),
    ),
    "an average that lags": ("broken-copy", average(decay="0.999" + HERE)),
    "the wrong way": (
        "broken-copy",
        average(pair="model.parameters(), ema.parameters()", mark=HERE),
    ),
    "a target that is never refreshed": (
        "broken-copy",
        BUILD + TARGET.format(mark=HERE, refresh=""),
    ),
    "the schedule": ("state-not-restored", resume(OPTIMIZER)),
    "the optimizer": ("state-not-restored", resume('schedule.load_state_dict(saved["schedule"])')),
    "the count of steps": (
        "state-not-restored",
        resume(rate='optimizer.param_groups[0]["lr"] = 0.1 / (1 + step)'),
    ),
    "a normaliser": ("state-not-restored", NORMALISER),
    "a filter that passes nothing": ("state-not-restored", BUILD + FILTER),
    "folds": ("model-carried-over", FOLDS.format(splitter="KFold", mark=HERE, reset="")),
    "a recurrent state": ("state-carried-over", RECURRENT.format(kept="state.detach()")),
}
LOOK_ALIKES = {
    "the best is copied": keep(),
    "patience": keep(sign=">", update="pass", kept="None"),
    "an average": average(),
    "a target": BUILD
    + TARGET.format(mark="", refresh="target.load_state_dict(model.state_dict())"),
    "a whole resume": resume(),
    "folds in time": FOLDS.format(splitter="TimeSeriesSplit", mark="", reset=""),
    "folds that reset": FOLDS.format(splitter="KFold", mark="", reset="model.reset_parameters()"),
    "no state is kept": RECURRENT.format(kept="None"),
    "the best of several models": """
        best_loss = float("inf")
        for lr in (0.001, 0.01, 0.1):
            model = nn.Linear(4, 1)
            train(model, torch.optim.SGD(model.parameters(), lr=lr))
            if (val_loss := validate(model)) < best_loss:
                best_loss, best_model = val_loss, model
        print("val_loss", validate(best_model))
    """,
}
RULES = {rule for rule, _ in FAULTS.values()}


@pytest.mark.parametrize("fault", FAULTS)
def test_the_line_is_marked_and_mended(tmp_path, fault):
    rule, source = FAULTS[fault]
    _, after = assert_found_and_mended(tmp_path, PRELUDE + source, rule)
    assert not after.found(rule)


@pytest.mark.parametrize("name", LOOK_ALIKES)
def test_a_look_alike_is_left_alone(tmp_path, name):
    traced = trace_source(tmp_path, PRELUDE + textwrap.dedent(LOOK_ALIKES[name]))
    assert not [found.message for rule in RULES for found in traced.found(rule)]
