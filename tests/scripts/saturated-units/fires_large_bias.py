"""A bias of 10 pins every tanh unit of the second layer at 1, where it has no slope."""

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)
x = torch.randn(1024, 12)
y = x[:, :3].argmax(1)
first, second, head = nn.Linear(12, 32), nn.Linear(32, 32), nn.Linear(32, 3)  # here
nn.init.constant_(second.bias, 10.0)  # here
model = nn.Sequential(first, nn.Tanh(), second, nn.Tanh(), head)  # here
optimizer = torch.optim.SGD(model.parameters(), lr=0.05)
for _ in range(12):
    for rows in torch.randperm(len(x)).split(64):
        optimizer.zero_grad()
        loss = F.cross_entropy(model(x[rows]), y[rows])
        loss.backward()
        optimizer.step()
print(f"loss {loss.item():.3f}")
