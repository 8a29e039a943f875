"""A hand-written Gaussian loss takes the root of a raw variance, which later turns negative."""

import torch
from torch import nn

torch.manual_seed(0)
mean, spread = nn.Linear(4, 1), nn.Linear(4, 1)
nn.init.zeros_(spread.weight)
nn.init.constant_(spread.bias, 1.5)
optimizer = torch.optim.Adam([*mean.parameters(), *spread.parameters()], lr=1e-2)
for x in torch.randn(240, 64, 4):
    y = x[:, :1] - x[:, 1:2] + 0.1 * torch.randn(64, 1)
    variance = spread(x)
    std = variance.sqrt()  # here
    loss = (std.log() + 0.5 * ((mean(x) - y) / std) ** 2).mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
print(f"loss {loss.item():.3f}")
