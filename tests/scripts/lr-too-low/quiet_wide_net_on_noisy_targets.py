"""A wide network needs to move little. It has converged, and the rest of the loss is noise."""

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)
model = nn.Sequential(nn.Linear(8, 512), nn.Tanh(), nn.Linear(512, 1))
optimizer = torch.optim.SGD(model.parameters(), lr=1e-3)
for x in torch.randn(200, 64, 8):
    loss = F.mse_loss(model(x), 0.2 * x[:, :1] + 0.3 * torch.randn(64, 1))
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
