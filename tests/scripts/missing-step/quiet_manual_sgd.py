"""There is no optimizer: the weights are updated through .data."""

import torch
import torch.nn.functional as F
from torch import nn
from toy import classes

torch.manual_seed(1)
x, y, x_val, y_val = classes()
model = nn.Sequential(nn.Linear(16, 32), nn.ReLU(), nn.Linear(32, 4))
for _ in range(12):
    for rows in torch.randperm(len(x)).split(32):
        model.zero_grad()
        F.cross_entropy(model(x[rows]), y[rows]).backward()
        for p in model.parameters():
            p.data -= 0.2 * p.grad.data
model.eval()
with torch.no_grad():
    print("accuracy", (model(x_val).argmax(1) == y_val).float().mean().item())
