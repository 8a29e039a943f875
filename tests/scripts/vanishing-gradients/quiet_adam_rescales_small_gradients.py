"""Gradients shrink through three sigmoids but stay far above Adam's epsilon, so all layers move."""

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)
blocks = [nn.Sequential(nn.Linear(24, 24), nn.Sigmoid()) for _ in range(3)]
model = nn.Sequential(*blocks, nn.Linear(24, 3))
optimizer = torch.optim.Adam(model.parameters(), lr=1e-2)
for x in torch.randn(200, 64, 24):
    loss = F.cross_entropy(model(x), x[:, :3].argmax(1))
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
print(f"loss {loss.item():.3f}")
