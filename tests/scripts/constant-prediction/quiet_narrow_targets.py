"""The targets vary by a hundredth around 1, so nearly equal outputs are the right ones."""

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)
model = nn.Linear(6, 1)
optimizer = torch.optim.SGD(model.parameters(), lr=0.05)
for x in torch.randn(250, 64, 6):
    growth = 1 + 0.01 * x[:, :1] + 0.001 * torch.randn(64, 1)
    loss = F.mse_loss(model(x), growth)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
print(f"loss {loss.item():.2e}")
