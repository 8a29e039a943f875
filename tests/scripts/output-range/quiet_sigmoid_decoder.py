"""A decoder ends in a sigmoid, and its targets lie in [0, 1]."""

import torch
import torch.nn.functional as F
from torch import nn, optim
from toy import images

torch.manual_seed(0)
x, y, x_val, y_val = images()
x, x_val = x.flatten(1), x_val.flatten(1)
y, y_val = (x / 4 + 0.5).clamp(0, 1), (x_val / 4 + 0.5).clamp(0, 1)
model = nn.Sequential(nn.Linear(64, 48), nn.Tanh(), nn.Linear(48, 64), nn.Sigmoid())
optimizer = optim.Adam(model.parameters(), lr=0.01)
for _ in range(10):
    for rows in torch.randperm(len(x)).split(32):
        loss = F.mse_loss(model(x[rows]), y[rows])
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
model.eval()
with torch.no_grad():
    print("validation loss", F.mse_loss(model(x_val), y_val).item())
