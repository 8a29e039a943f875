"""The sum of eight losses makes the steps so long that the gradients turn to NaN."""

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)
model = nn.Sequential(nn.Linear(6, 16), nn.Tanh(), nn.Linear(16, 1))
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
for group in torch.randn(100, 8, 8, 6):
    for x in group:
        F.mse_loss(model(x), x[:, :1] - x[:, 1:2]).backward()  # here
    optimizer.step()
    optimizer.zero_grad()
