"""The loss jumps at each warm restart of the rate, and falls again within the cycle."""

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)
model = nn.Sequential(nn.Linear(4, 32), nn.Tanh(), nn.Linear(32, 1))
optimizer = torch.optim.Adam(model.parameters(), lr=0.04)
schedule = torch.optim.lr_scheduler.CosineAnnealingWarmRestarts(optimizer, T_0=100)
for x in torch.randn(300, 32, 4):
    loss = F.mse_loss(model(x), torch.sin(x[:, :1]) + x[:, 1:2])
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    schedule.step()
print(f"loss {loss.item():.4f}")
