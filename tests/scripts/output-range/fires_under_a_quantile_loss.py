"""A ReLU keeps a quantile from reaching the negative targets."""

import torch
from torch import nn
from toy import regression

torch.manual_seed(0)
x, y, *_ = regression()
model = nn.Sequential(nn.Linear(8, 1), nn.ReLU())  # here
optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
for rows in torch.randint(len(x), (20, 32)):
    miss = y[rows] - model(x[rows])
    loss = torch.maximum(0.6 * miss, -0.4 * miss).mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
