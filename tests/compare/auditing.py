"""Small scripts to change, and executions of them in this process, as `compare` makes them."""

import functools
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import torch
from sandboxed import write
from tracing import trace_source

from gradsleuth.rerun.execution import Change, Execution
from gradsleuth.rerun.executor import AUDITORS

# Batches are cut from tensors, and the rows are drawn around their labels.
TENSORS = """\
import numpy as np
import torch
from torch import nn
import torch.nn.functional as F

rng = np.random.default_rng(0)
torch.manual_seed(0)
labels = rng.integers(0, 4, 400)
centres = rng.normal(size=(4, 10))
X = torch.tensor(centres[labels] + 2.0 * rng.normal(size=(400, 10)), dtype=torch.float32) * 5
y = torch.tensor(labels)
order = torch.randperm(400, generator=torch.Generator().manual_seed(1))
x_train, y_train = X[order[:280]], y[order[:280]]
x_val, y_val = X[order[280:]], y[order[280:]]
model = nn.Sequential(nn.Linear(x_train.shape[1], 16), nn.ReLU(), nn.Linear(16, 4))
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)


def accuracy(inputs, answers):
    with torch.no_grad():
        logits = model(inputs)
        return (logits.argmax(1) == answers).float().mean().item()


for epoch in range(3):
    for rows in torch.randperm(len(x_train)).split(70):
        xb, yb = x_train[rows], y_train[rows]
        loss = F.cross_entropy(model(xb), yb)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    acc = accuracy(x_val, y_val)
print(f"val_acc {acc:.3f}")
"""

# Loaders, a split by scikit-learn, noise on each batch, and a figure of scikit-learn's.
LOADERS = """\
import torch
from sklearn.datasets import make_classification
from sklearn.metrics import f1_score
from sklearn.model_selection import train_test_split
from torch import nn
from torch.utils.data import ConcatDataset, DataLoader, TensorDataset

torch.manual_seed(0)
X, y = make_classification(400, 8, n_informative=5, class_sep=0.6, random_state=0)
x_tr, x_te, y_tr, y_te = train_test_split(X, y, test_size=0.3, stratify=y, random_state=0)


def dataset(x, y):
    return TensorDataset(torch.tensor(x, dtype=torch.float32), torch.tensor(y))


train_set, test_set = dataset(x_tr, y_tr), dataset(x_te, y_te)
train_loader = DataLoader(train_set, batch_size=70, shuffle=True)
test_loader = DataLoader(test_set, batch_size=40)
model = nn.Sequential(nn.Linear(x_tr.shape[1], 16), nn.Tanh(), nn.Linear(16, 2))
criterion = nn.CrossEntropyLoss()
optimizer = torch.optim.Adam(model.parameters(), lr=0.01)


@torch.no_grad()
def evaluate(loader):
    model.eval()
    total, truth, guesses = 0.0, [], []
    for xb, yb in loader:
        out = model(xb)
        total += criterion(out, yb).item() * len(yb)
        truth.append(yb)
        guesses.append(out.argmax(1))
    return total / len(loader.dataset), f1_score(torch.cat(truth), torch.cat(guesses))


for epoch in range(3):
    model.train()
    for xb, yb in train_loader:
        xb = xb + 0.5 * torch.randn_like(xb)
        optimizer.zero_grad()
        criterion(model(xb), yb).backward()
        optimizer.step()
loss, f1 = evaluate(test_loader)
print(f"test_loss {loss:.4f} test_f1 {f1:.3f}")
"""

# A regression on a frame, with a figure that is worked out by hand.
FRAME = """\
import numpy as np
import pandas as pd
import torch
from torch import nn

rng = np.random.default_rng(0)
torch.manual_seed(0)
df = pd.DataFrame({"area": rng.uniform(20, 90, 300), "rooms": rng.uniform(1, 5, 300)})
df["age"] = rng.uniform(0, 9, 300)
df["price"] = df["area"] * df["rooms"] / 10 - df["age"] + rng.normal(0, 2, 300) + 20
features = ["area", "rooms", "age"]
train, test = df.iloc[:200], df.iloc[200:]
x_train, x_test = (torch.tensor(part[features].to_numpy()).float() for part in (train, test))
y_train = torch.tensor(train["price"].to_numpy()).float()
y_test = torch.tensor(test["price"].to_numpy()).float()
model = nn.Sequential(nn.Linear(x_train.shape[1], 8), nn.ReLU(), nn.Linear(8, 1))
optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
for step in range(12):
    loss = nn.functional.mse_loss(model(x_train).squeeze(1), y_train)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
with torch.no_grad():
    predicted = model(x_test).squeeze(1)
    rmse = ((predicted - y_test) ** 2).mean().sqrt().item()
print(f"test_rmse {rmse:.3f}")
"""


def edited(source, *replacements):
    for old, new in zip(replacements[::2], replacements[1::2], strict=True):
        assert old in source, old
        source = source.replace(old, new, 1)
    return source


@functools.cache
def audited(source):
    with tempfile.TemporaryDirectory() as folder:
        torch.manual_seed(0)
        np.random.seed(0)
        traced = trace_source(Path(folder), source, observers=AUDITORS, audited=True)
    return Execution(Change(), traced.result, Path(folder), traced.stdout, "", 0.0, False, False)


def git(folder, *words):
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.org"]
    return subprocess.check_output(["git", *identity, *words], cwd=folder, text=True).strip()


def commit(folder, files):
    write(folder, files)
    git(folder, "add", *files), git(folder, "commit", "-qm", "a <b>change</b>")
    return git(folder, "rev-parse", "HEAD")
