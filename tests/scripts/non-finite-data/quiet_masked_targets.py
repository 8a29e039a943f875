"""Missing targets are NaN in the batch and are dropped before the loss sees them."""

import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, TensorDataset
from toy import regression

torch.manual_seed(0)
x, y, _, _ = regression()
y[torch.rand(y.shape) < 0.2] = float("nan")
model = nn.Sequential(nn.Linear(8, 32), nn.ReLU(), nn.Linear(32, 1))
optimizer = torch.optim.Adam(model.parameters(), lr=1e-2)
for _ in range(8):
    for inputs, targets in DataLoader(TensorDataset(x, y), batch_size=32, shuffle=True):
        known = ~targets.isnan()
        loss = F.mse_loss(model(inputs)[known], targets[known])
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
print(f"loss {loss.item():.3f}")
