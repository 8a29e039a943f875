"""Each micro-batch sums over rows and divides by the whole group's size."""

import torch
import torch.nn.functional as F
from torch import nn
from toy import regression

torch.manual_seed(4)
x, y, x_val, y_val = regression()
model = nn.Sequential(nn.Linear(8, 32), nn.ReLU(), nn.Linear(32, 1))
optimizer = torch.optim.SGD(model.parameters(), lr=0.05, momentum=0.9)
for _ in range(15):
    for group in torch.randperm(len(x)).split(128):
        optimizer.zero_grad()
        for rows in group.split(32):
            loss = F.mse_loss(model(x[rows]), y[rows], reduction="sum") / len(group)
            loss.backward()
        optimizer.step()
model.eval()
with torch.no_grad():
    print("validation loss", F.mse_loss(model(x_val), y_val).item())
