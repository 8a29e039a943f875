"""Summed micro-batches change the balance with Adam's coupled weight decay."""

import torch
import torch.nn.functional as F
from torch import nn, optim
from toy import classes

torch.manual_seed(2)
x, y, x_val, y_val = classes()
model = nn.Sequential(nn.Linear(16, 32), nn.ReLU(), nn.Linear(32, 4))
optimizer = optim.Adam(model.parameters(), lr=0.01, weight_decay=0.01)
for _ in range(15):
    for group in torch.randperm(len(x)).split(128):
        optimizer.zero_grad()
        for rows in group.split(32):
            F.cross_entropy(model(x[rows]), y[rows]).backward()  # here
        optimizer.step()  # here
model.eval()
with torch.no_grad():
    print("accuracy", (model(x_val).argmax(1) == y_val).float().mean().item())
