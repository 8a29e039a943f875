"""Validation starts before the running statistics have settled, and they soon catch up."""

import torch
import torch.nn.functional as F
from torch import nn, optim
from toy import classes

torch.manual_seed(0)
x, y, x_val, y_val = classes()
x, x_val = x + 1, x_val + 1
model = nn.Sequential(nn.Linear(16, 32), nn.BatchNorm1d(32), nn.ReLU(), nn.Linear(32, 4))
optimizer = optim.Adam(model.parameters(), lr=0.01)
for _ in range(25):
    model.train()
    for rows in torch.randperm(len(x)).split(128):
        loss = F.cross_entropy(model(x[rows]), y[rows])
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    model.eval()
    with torch.no_grad():
        print("accuracy", (model(x_val).argmax(1) == y_val).float().mean().item())
