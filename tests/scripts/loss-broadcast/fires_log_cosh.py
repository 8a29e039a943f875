"""A log-cosh error, written in its stable form, compares every prediction with every target."""

import torch
from torch import nn, optim
from toy import regression

torch.manual_seed(1)
x, y, _, _ = regression()
model = nn.Sequential(nn.Linear(8, 32), nn.ReLU(), nn.Linear(32, 1))
optimizer = optim.SGD(model.parameters(), lr=0.05)
for _ in range(100):
    rows = torch.randint(len(x), (32,))
    gap = (model(x[rows]).flatten() - y[rows]).abs()  # here
    optimizer.zero_grad()
    (gap + torch.log1p(torch.exp(-2 * gap))).mean().backward()
    optimizer.step()
