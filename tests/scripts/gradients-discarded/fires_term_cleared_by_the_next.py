"""The gradients are cleared before each term of the loss, so that only the penalty counts."""

import torch
import torch.nn.functional as F
from torch import nn, optim
from toy import regression

torch.manual_seed(1)
x, y, _, _ = regression()
model = nn.Sequential(nn.Linear(8, 32), nn.ReLU(), nn.Linear(32, 1))
optimizer = optim.SGD(model.parameters(), lr=0.05)
for _ in range(100):
    rows = torch.randint(len(x), (32,))
    fit = F.mse_loss(model(x[rows]), y[rows])
    penalty = 1e-4 * sum(weight.square().sum() for weight in model.parameters())
    for term in (fit, penalty):
        optimizer.zero_grad()  # here
        term.backward()
    optimizer.step()
