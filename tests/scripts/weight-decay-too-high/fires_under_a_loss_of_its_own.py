"""Adam's decay flattens a model that is trained on log-cosh."""

import torch
from torch import nn
from toy import regression

torch.manual_seed(0)
x, y, *_ = regression()
model = nn.Sequential(nn.Linear(8, 32), nn.ReLU(), nn.Linear(32, 1))
optimizer = torch.optim.Adam(model.parameters(), lr=0.01, weight_decay=1.0)  # here
for rows in torch.randint(len(x), (80, 32)):
    loss = (model(x[rows]) - y[rows]).cosh().log().mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
