"""A hand-written decay multiplies the current rate, not the first, so it compounds."""

import torch
import torch.nn.functional as F
from torch import nn, optim
from toy import regression

torch.manual_seed(1)
x, y, x_val, y_val = regression()
model = nn.Sequential(nn.Linear(8, 32), nn.ReLU(), nn.Linear(32, 1))
optimizer = optim.SGD(model.parameters(), lr=0.02)  # here


def adjust_rate(step):
    for group in optimizer.param_groups:
        group["lr"] *= 0.99**step  # here


for step in range(200):
    adjust_rate(step)  # here
    rows = torch.randint(len(x), (32,))
    loss = (model(x[rows]) - y[rows]).square().mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()  # here
model.eval()
with torch.no_grad():
    print("validation loss", F.mse_loss(model(x_val), y_val).item())
