"""Income in dollars enters the first layer beside features of size 1, and drowns them."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)
rng = np.random.default_rng(0)
income, debt_ratio = rng.normal(52_000, 15_000, 1024), rng.uniform(0, 1, 1024)
late_payments = rng.poisson(1.5, 1024)
x = torch.tensor(np.stack([income, debt_ratio, late_payments], 1), dtype=torch.float32)  # here
y = torch.tensor(2 * debt_ratio + late_payments > 2.5).long()
model = nn.Sequential(nn.Linear(3, 32), nn.ReLU(), nn.Linear(32, 2))  # here
optimizer = torch.optim.Adam(model.parameters(), lr=3e-3)
for _ in range(12):
    for rows in torch.randperm(len(x)).split(64):
        optimizer.zero_grad()
        loss = F.cross_entropy(model(x[rows]), y[rows])  # here
        loss.backward()
        optimizer.step()
print(f"loss {loss.item():.3f}")
