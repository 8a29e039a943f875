"""Unlabelled rows carry 255, which the loss is told to ignore."""

import torch
from torch import nn
from toy import classes

torch.manual_seed(1)
x, y, x_val, y_val = classes()
y[torch.rand(len(y)) < 0.2] = 255
model = nn.Sequential(nn.Linear(16, 32), nn.ReLU(), nn.Linear(32, 4))
criterion = nn.CrossEntropyLoss(ignore_index=255)
optimizer = torch.optim.Adam(model.parameters(), lr=0.005)
for _ in range(10):
    for rows in torch.randperm(len(x)).split(32):
        loss = criterion(model(x[rows]), y[rows])
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
model.eval()
with torch.no_grad():
    print("accuracy", (model(x_val).argmax(1) == y_val).float().mean().item())
