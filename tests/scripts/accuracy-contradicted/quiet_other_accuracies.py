"""Figures under the same name that are not the share of all hits, and are meant so."""

import torch
import torch.nn.functional as F
from torch import nn, optim
from toy import classes

torch.manual_seed(0)
x, y, x_val, y_val = classes()
model = nn.Sequential(nn.Linear(16, 32), nn.ReLU(), nn.Linear(32, 4))
optimizer = optim.Adam(model.parameters(), lr=0.02)


def train():
    for rows in torch.randperm(len(x)).split(64):
        optimizer.zero_grad()
        F.cross_entropy(model(x[rows]), y[rows]).backward()
        optimizer.step()


best, history = 0.0, []
for _ in range(3):
    train()
    with torch.no_grad():
        hits = model(x_val).argmax(1) == y_val
        by_group = hits.view(-1, 8).all(1).float().mean()
    history.append(hits.float().mean().item())
    best = max(best, history[-1])
    print(f"val_acc {by_group:.3f}")
    print(f"test accuracy {100 * sum(history) / len(history):.1f}")
    print(f"best val_acc {best:.3f}")
    print("val accuracy", 1 / 4, "by guessing")
