"""A dozen small graphs are alive during each validation, and are let go after it."""

import torch
import torch.nn.functional as F
from torch import nn
from toy import classes


def validate():
    pairs = zip(x_val.chunk(12), y_val.chunk(12), strict=True)
    return torch.stack([F.cross_entropy(model(a), b) for a, b in pairs]).mean().item()


torch.manual_seed(0)
x, y, x_val, y_val = classes()
model = nn.Sequential(nn.Linear(16, 32), nn.ReLU(), nn.Linear(32, 4))
optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
for _ in range(4):
    for rows in torch.randperm(len(x)).split(32):
        optimizer.zero_grad()
        F.cross_entropy(model(x[rows]), y[rows]).backward()
        optimizer.step()
    print(validate())
