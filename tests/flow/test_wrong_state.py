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
BUFFER = NORMALISER.replace(
    "self.centre = torch.zeros(4)", 'self.register_buffer("centre", torch.zeros(4), False)'
)
FILTER = """
saved = nn.Sequential(nn.Linear(4, 1)).state_dict()
state = model.state_dict()
state.update({name: value for name, value in saved.items() if name in state})  # here
model.load_state_dict(state)
train(model, optimizer)
"""
BEST = """
best_loss, file = float("inf"), io.BytesIO()
for epoch in range(6):
    train(model, optimizer, x, y if epoch < 3 else -y)
    val_loss = validate(model)
    {first}
    if val_loss < best_loss:
        best_loss = val_loss
        {under}
    {beside}
{restore}
print("test_loss", validate(model)){mark}
"""
STOPPER = """
class Stopper:
    def __init__(self):
        self.best_loss, self.bad = float("inf"), 0
    def __call__(self, loss):
        if loss >= self.best_loss:
            self.bad += 1{count}
        else:
            self.best_loss = loss
            {renew}
        return self.bad >= 2
{outside}
for trial in range(2):
    {inside}
    model = nn.Linear(4, 1)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    for epoch in range(6):
        train(model, optimizer, x, -y if epoch % 2 else y)
        if stopper(validate(model)):
            break
"""
SERVED = """
class Net(nn.Module):
    def __init__(self, gain=1.0):
        super().__init__()
        self.body, self.head, self.gain = nn.Linear(4, 4), nn.Linear(4, 1), gain
    def forward(self, x):
        return self.head(self.body(x)) * self.gain
model = Net(gain=0.5)
train(model, torch.optim.SGD(model.parameters(), lr=0.1))
saved = copy.deepcopy(model{part}.state_dict()){kept}
served = {built}
served{part}.load_state_dict(saved)
print("val_loss", validate(served))
"""
SEEDED = """
for epoch in range(6):
    torch.manual_seed({seed})  # here
    train(model, optimizer)
"""
ENSEMBLE = """
members = []
for cycle in range(3):
    train(model, optimizer)
    members.append({member})  # here
print("val_loss", sum(validate(member) for member in members))
"""
SWAP = """
mean = copy.deepcopy(model.state_dict())
for epoch in range(4):
    train(model, optimizer)
    mean = {name: (mean[name] + value) / 2 for name, value in model.state_dict().items()}
    model.load_state_dict(mean)  # here
    print("val_loss", validate(model))
"""
STAGES = """
train(model, optimizer)
saved = {"optimizer": optimizer.state_dict()}
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
optimizer.load_state_dict(saved["optimizer"])  # here
train(model, optimizer)
"""
COPY = "best_state = copy.deepcopy(model.state_dict())"
RESTORE = "model.load_state_dict(best_state)"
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


def best(**changes):
    right = {"first": "", "under": COPY, "beside": "", "restore": RESTORE, "mark": ""}
    return BUILD + BEST.format(**(right | changes))


def stopper(**changes):
    right = {"count": "", "renew": "self.bad = 0", "outside": "", "inside": "stopper = Stopper()"}
    return STOPPER.format(**(right | changes))


FAULTS = {
    "a best that is never loaded": ("worst-kept", best(restore="", mark=HERE)),
    "kept whatever the figure": ("worst-kept", best(under="", beside=COPY + HERE)),
    "updated before the comparison": (
        "worst-kept",
        best(first="best_loss = min(best_loss, val_loss)" + HERE, under="", restore=""),
    ),
    "kept before the training": (
        "worst-kept",
        f"{BUILD}{COPY}{HERE}\ntrain(model, optimizer)\n{RESTORE}\nvalidate(model)",
    ),
    "one stopper for all": (
        "model-carried-over",
        stopper(outside="stopper = Stopper()" + HERE, inside=""),
    ),
    "a stopper that never forgives": ("idle-loop", stopper(count=HERE, renew="")),
    "other settings": ("state-not-restored", SERVED.format(part="", kept="", built="Net()" + HERE)),
    "only the head": (
        "state-not-restored",
        SERVED.format(part=".head", kept=HERE, built="Net(gain=0.5)"),
    ),
    "the old stage's rate": ("state-not-restored", BUILD + STAGES),
    "one seed for each epoch": ("reseeded-in-training", BUILD + SEEDED.format(seed=0)),
    "an average that is never swapped back": ("broken-copy", BUILD + SWAP),
    "an ensemble of one": ("broken-copy", BUILD + ENSEMBLE.format(member="model")),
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
    "a buffer that is not saved": ("state-not-restored", BUFFER),
    "a filter that passes nothing": ("state-not-restored", BUILD + FILTER),
    "folds": ("model-carried-over", FOLDS.format(splitter="KFold", mark=HERE, reset="")),
    "a recurrent state": ("state-carried-over", RECURRENT.format(kept="state.detach()")),
}
LOOK_ALIKES = {
    "the best is restored": best(),
    "the last is kept beside the best": best(beside=COPY.replace("best", "last")),
    "a stopper for each model": stopper(),
    "rebuilt alike": SERVED.format(part="", kept="", built="Net(gain=0.5)"),
    "another seed for each epoch": BUILD + SEEDED.format(seed="epoch"),
    "an ensemble of copies": BUILD + ENSEMBLE.format(member="copy.deepcopy(model)"),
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
