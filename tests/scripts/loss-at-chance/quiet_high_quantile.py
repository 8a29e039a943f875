"""A 99% quantile is further from the targets than their median is, and rightly so."""

import torch
from torch import nn
from toy import regression

torch.manual_seed(0)
x, y, x_val, y_val = regression()
y, y_val = y + 3 * torch.randn_like(y), y_val + 3 * torch.randn_like(y_val)
model = nn.Sequential(nn.Linear(8, 32), nn.ReLU(), nn.Linear(32, 1))
optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
for rows in torch.randint(len(x), (160, 32)):
    miss = y[rows] - model(x[rows])
    loss = torch.maximum(0.99 * miss, -0.01 * miss).mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
with torch.no_grad():
    print((y_val - model(x_val)).abs().mean())
