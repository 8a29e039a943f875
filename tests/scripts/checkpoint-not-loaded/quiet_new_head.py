"""A non-strict load fills the backbone and leaves only the new head fresh."""

from collections import OrderedDict

import torch
import torch.nn.functional as F
from torch import nn, optim
from toy import classes

torch.manual_seed(1)
x, y, x_val, y_val = classes()


def build(**head):
    return nn.Sequential(OrderedDict(backbone=nn.Linear(16, 32), act=nn.ReLU(), **head))


def fit(model, labels):
    optimizer = optim.Adam(model.parameters(), lr=0.01)
    for _ in range(90):
        rows = torch.randint(len(x), (32,))
        loss = F.cross_entropy(model(x[rows]), labels[rows])
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()


pretrained = build(parity=nn.Linear(32, 2))
fit(pretrained, y % 2)
model = build(classifier=nn.Linear(32, 4))
model.load_state_dict(pretrained.state_dict(), strict=False)
fit(model, y)
model.eval()
with torch.no_grad():
    print("accuracy", (model(x_val).argmax(1) == y_val).float().mean().item())
