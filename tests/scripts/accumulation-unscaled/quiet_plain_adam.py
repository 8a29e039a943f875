"""Adam without weight decay cancels the scale of summed micro-batches."""

import torch
import torch.nn.functional as F
from torch import nn, optim
from toy import regression

torch.manual_seed(3)
x, y, x_val, y_val = regression()
model = nn.Sequential(nn.Linear(8, 32), nn.ReLU(), nn.Linear(32, 1))
optimizer = optim.Adam(model.parameters(), lr=0.01)
for _ in range(15):
    for i, rows in enumerate(torch.randperm(len(x)).split(32)):
        F.mse_loss(model(x[rows]), y[rows]).backward()
        if i % 4 == 3:
            optimizer.step()
            optimizer.zero_grad()
model.eval()
with torch.no_grad():
    print("validation loss", F.mse_loss(model(x_val), y_val).item())
