"""The weights are bfloat16, but the updates are large enough to register, and the loss falls."""

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)
model = nn.Sequential(nn.Linear(8, 32), nn.ReLU(), nn.Linear(32, 3)).bfloat16()
optimizer = torch.optim.Adam(model.parameters(), lr=2e-2)
for x in torch.randn(150, 32, 8).bfloat16():
    loss = F.cross_entropy(model(x).float(), x[:, :3].argmax(1))
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
print(f"loss {loss.item():.3f}")
