"""Every weight starts at the same value, so the hidden units stay copies of one another."""

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)
x = torch.randn(1024, 10)
y = x[:, :5].argmax(1)
model = nn.Sequential(nn.Linear(10, 32), nn.Tanh(), nn.Linear(32, 5))  # here
for parameter in model.parameters():
    nn.init.constant_(parameter, 0.05)  # here
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
for _ in range(10):
    for rows in torch.randperm(len(x)).split(64):
        optimizer.zero_grad()
        loss = F.cross_entropy(model(x[rows]), y[rows])
        loss.backward()
        optimizer.step()
print(f"loss {loss.item():.3f}")
