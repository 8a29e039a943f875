"""Gradients are cleared by hand, after the step."""

import torch
import torch.nn.functional as F
from torch import nn
from toy import classes

torch.manual_seed(2)
x, y, x_val, y_val = classes()
model = nn.Sequential(nn.Linear(16, 32), nn.ReLU(), nn.Linear(32, 4))
optimizer = torch.optim.Adam(model.parameters(), lr=0.005)
for _ in range(10):
    for rows in torch.randperm(len(x)).split(32):
        F.cross_entropy(model(x[rows]), y[rows]).backward()
        optimizer.step()
        for p in model.parameters():
            p.grad = None
model.eval()
with torch.no_grad():
    print("accuracy", (model(x_val).argmax(1) == y_val).float().mean().item())
