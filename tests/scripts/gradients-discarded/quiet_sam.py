"""Sharpness-aware training uses the first gradient to move the weights, then clears it."""

import torch
import torch.nn.functional as F
from torch import nn
from toy import classes

torch.manual_seed(0)
x, y, x_val, y_val = classes()
model = nn.Sequential(nn.Linear(16, 32), nn.ReLU(), nn.Linear(32, 4))
optimizer = torch.optim.SGD(model.parameters(), lr=0.05, momentum=0.9)
params = list(model.parameters())
for _ in range(120):
    rows = torch.randint(len(x), (32,))
    optimizer.zero_grad()
    F.cross_entropy(model(x[rows]), y[rows]).backward()
    with torch.no_grad():
        norm = torch.stack([p.grad.norm() for p in params]).norm()
        nudges = [0.05 * p.grad / (norm + 1e-12) for p in params]
        for p, nudge in zip(params, nudges, strict=True):
            p.add_(nudge)
    optimizer.zero_grad()
    F.cross_entropy(model(x[rows]), y[rows]).backward()
    with torch.no_grad():
        for p, nudge in zip(params, nudges, strict=True):
            p.sub_(nudge)
    optimizer.step()
model.eval()
with torch.no_grad():
    print("accuracy", (model(x_val).argmax(1) == y_val).float().mean().item())
