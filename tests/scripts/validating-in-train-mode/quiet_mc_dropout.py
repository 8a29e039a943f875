"""Dropout is switched back on to sample many predictions for the same rows."""

import torch
import torch.nn.functional as F
from torch import nn
from toy import regression

torch.manual_seed(3)
x, y, x_val, y_val = regression()
model = nn.Sequential(nn.Linear(8, 64), nn.ReLU(), nn.Dropout(0.1), nn.Linear(64, 1))
optimizer = torch.optim.Adam(model.parameters(), lr=0.005)
for _ in range(150):
    rows = torch.randint(len(x), (32,))
    loss = F.mse_loss(model(x[rows]), y[rows])
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
model.eval()
model[2].train()
with torch.no_grad():
    samples = torch.stack([model(x_val) for _ in range(20)])
print("validation loss", F.mse_loss(samples.mean(0), y_val).item())
print("uncertainty", samples.std(0).mean().item())
