"""BatchNorm cancels the bias before it, whose gradient is rounding noise; the weights learn."""

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)
blocks = [nn.Sequential(nn.Linear(16, 16), nn.BatchNorm1d(16), nn.Sigmoid()) for _ in range(4)]
model = nn.Sequential(*blocks, nn.Linear(16, 3))
optimizer = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)
for x in torch.randn(130, 64, 16):
    loss = F.cross_entropy(model(x), x[:, :3].argmax(1))
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
print(f"loss {loss.item():.3f}")
