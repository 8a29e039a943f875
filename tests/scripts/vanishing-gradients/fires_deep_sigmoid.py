"""Ten sigmoid layers each cut the gradient to a quarter, although they have Xavier's init."""

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)
x = torch.randn(1024, 24)
y = x[:, :3].argmax(1)
model = nn.Sequential()
for _ in range(10):
    model.append(nn.Linear(24, 24))  # here
    nn.init.xavier_uniform_(model[-1].weight)
    model.append(nn.Sigmoid())  # here
model.append(nn.Linear(24, 3))
optimizer = torch.optim.SGD(model.parameters(), lr=0.05)
for _ in range(10):
    for rows in torch.randperm(len(x)).split(64):
        optimizer.zero_grad()
        loss = F.cross_entropy(model(x[rows]), y[rows])
        loss.backward()
        optimizer.step()
print(f"loss {loss.item():.3f}")
