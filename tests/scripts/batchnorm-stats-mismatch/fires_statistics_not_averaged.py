import copy

import torch
import torch.nn.functional as F
from torch import nn
from toy import classes

torch.manual_seed(0)
x, y, x_val, y_val = classes()
model = nn.Sequential(nn.Linear(16, 32), nn.BatchNorm1d(32), nn.ReLU(), nn.Linear(32, 4))
average = copy.deepcopy(model).eval().requires_grad_(False)
optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
for rows in torch.randint(len(x), (200, 32)):
    optimizer.zero_grad()
    F.cross_entropy(model(x[rows] * 3 + 2), y[rows]).backward()
    optimizer.step()
    with torch.no_grad():
        for kept, param in zip(average.parameters(), model.parameters(), strict=True):  # here
            kept.lerp_(param, 0.1)
with torch.no_grad():
    print((average(x_val * 3 + 2).argmax(1) == y_val).float().mean())
