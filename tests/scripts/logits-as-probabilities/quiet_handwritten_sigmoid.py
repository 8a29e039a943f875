"""BCELoss gets probabilities from a sigmoid written by hand."""

import torch
import torch.nn.functional as F
from torch import nn
from toy import binary

torch.manual_seed(4)
x, y, x_val, y_val = binary()
model = nn.Sequential(nn.Linear(16, 32), nn.ReLU(), nn.Linear(32, 1))
optimizer = torch.optim.Adam(model.parameters(), lr=0.005)
for _ in range(8):
    for rows in torch.randperm(len(x)).split(32):
        probability = 1 / (1 + torch.exp(-model(x[rows]).squeeze(1)))
        loss = F.binary_cross_entropy(probability, y[rows])
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
model.eval()
with torch.no_grad():
    print("accuracy", ((model(x_val).squeeze(1) > 0) == y_val).float().mean().item())
