"""Float one-hot rows are mixed, and still sum to 1."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import nn
from toy import classes

torch.manual_seed(4)
x, y, x_val, y_val = classes()
one_hot = F.one_hot(y, 4).float()
rng = np.random.default_rng(0)
model = nn.Sequential(nn.Linear(16, 32), nn.ReLU(), nn.Linear(32, 4))
optimizer = torch.optim.Adam(model.parameters(), lr=0.005)
for _ in range(10):
    for rows in torch.randperm(len(x)).split(32):
        share, others = rng.beta(0.2, 0.2), rows.flip(0)
        inputs = share * x[rows] + (1 - share) * x[others]
        targets = share * one_hot[rows] + (1 - share) * one_hot[others]
        loss = F.cross_entropy(model(inputs), targets)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
model.eval()
with torch.no_grad():
    print("accuracy", (model(x_val).argmax(1) == y_val).float().mean().item())
