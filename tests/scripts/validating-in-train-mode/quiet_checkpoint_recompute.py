"""Activation checkpointing runs dropout under no_grad, on training rows."""

import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.checkpoint import checkpoint
from toy import classes

torch.manual_seed(2)
x, y, x_val, y_val = classes()
block = nn.Sequential(nn.ReLU(), nn.Dropout(0.1), nn.Linear(32, 32), nn.ReLU())
model = nn.Sequential(nn.Linear(16, 32), block, nn.Linear(32, 4))
optimizer = torch.optim.Adam(model.parameters(), lr=0.005)
for _ in range(7):
    for rows in torch.randperm(len(x)).split(32):
        hidden = checkpoint(block, model[0](x[rows]), use_reentrant=True)
        loss = F.cross_entropy(model[2](hidden), y[rows])
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
model.eval()
with torch.no_grad():
    print("accuracy", (model(x_val).argmax(1) == y_val).float().mean().item())
