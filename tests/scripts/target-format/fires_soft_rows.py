"""Smoothing is added to one-hot rows without taking it from the true class."""

import torch
import torch.nn.functional as F
from torch import nn
from toy import classes

torch.manual_seed(4)
x, y, x_val, y_val = classes()
soft = F.one_hot(y, 4) + 0.1  # here
model = nn.Sequential(nn.Linear(16, 32), nn.ReLU(), nn.Linear(32, 4))
optimizer = torch.optim.SGD(model.parameters(), lr=0.05, momentum=0.9)
for _ in range(120):
    rows = torch.randint(len(x), (32,))
    loss = F.cross_entropy(model(x[rows]), soft[rows])  # here
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
model.eval()
with torch.no_grad():
    print("accuracy", (model(x_val).argmax(1) == y_val).float().mean().item())
