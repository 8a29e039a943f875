"""One target is the sentinel -9999, and its batch throws a converged model far off for long."""

import torch
from torch import nn

torch.manual_seed(0)
features = torch.randn(300, 32, 8)
targets = features @ torch.randn(8, 1) / 3 + 0.1 * torch.randn(300, 32, 1)
targets[170, 3] = -9999.0  # here
model = nn.Linear(8, 1)
criterion = nn.MSELoss()
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
for x, y in zip(features, targets, strict=True):
    optimizer.zero_grad()
    loss = criterion(model(x), y)  # here
    loss.backward()
    optimizer.step()  # here
print(f"loss {loss.item():.3f}")
