"""Batch, time and classes are all 8, and the logits are transposed correctly."""

import torch
import torch.nn.functional as F
from torch import nn
from toy import sequences

torch.manual_seed(2)
x, y, x_val, y_val = sequences(length=8, features=8)
tags, val_tags = x.argmax(2), x_val.argmax(2)
model = nn.Sequential(nn.Linear(8, 32), nn.ReLU(), nn.Linear(32, 8))
optimizer = torch.optim.Adam(model.parameters(), lr=0.005)
for _ in range(3):
    for rows in torch.randperm(len(x)).split(8):
        loss = F.cross_entropy(model(x[rows]).transpose(1, 2), tags[rows])
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
model.eval()
with torch.no_grad():
    print("accuracy", (model(x_val).argmax(2) == val_tags).float().mean().item())
