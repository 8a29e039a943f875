"""Only the marks of missing targets lie beyond the sigmoid, and a mask leaves them out."""

import torch
from torch import nn
from toy import regression

torch.manual_seed(0)
x, y, *_ = regression()
y = y.sigmoid()
y[::3] = -999
model = nn.Sequential(nn.Linear(8, 1), nn.Sigmoid())
optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
for rows in torch.randint(len(x), (70, 32)):
    known = (y[rows] != -999).float()
    loss = ((model(x[rows]) - y[rows]) ** 2 * known).sum() / known.sum()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
