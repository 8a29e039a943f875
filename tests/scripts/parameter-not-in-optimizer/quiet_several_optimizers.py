"""Matrices and biases belong to different optimizers."""

import torch
import torch.nn.functional as F
from torch import nn, optim
from toy import regression

torch.manual_seed(1)
x, y, x_val, y_val = regression()
model = nn.Sequential(nn.Linear(8, 32), nn.ReLU(), nn.Linear(32, 1))
optimizers = [
    optim.AdamW([p for p in model.parameters() if p.ndim == 2], lr=0.005),
    optim.SGD([p for p in model.parameters() if p.ndim == 1], lr=0.05),
]
for _ in range(120):
    rows = torch.randint(len(x), (32,))
    F.mse_loss(model(x[rows]), y[rows]).backward()
    for optimizer in optimizers:
        optimizer.step()
        optimizer.zero_grad()
model.eval()
with torch.no_grad():
    print("validation loss", F.mse_loss(model(x_val), y_val).item())
