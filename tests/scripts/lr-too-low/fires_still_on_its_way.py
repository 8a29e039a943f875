"""The run learns a little, and ends with its weights drifting as fast as they did at first."""

import torch
import torch.nn.functional as F
import toy
from torch import nn

torch.manual_seed(0)
x, y, _, _ = toy.regression()
model = nn.Sequential(nn.Linear(8, 256), nn.ReLU(), nn.Linear(256, 1))
optimizer = torch.optim.Adam(model.parameters(), lr=1.5e-5)  # here
for _ in range(200):
    loss = F.mse_loss(model(x), y)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
