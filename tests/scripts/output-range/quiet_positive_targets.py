"""A final Softplus suits targets that are never negative."""

import torch
import torch.nn.functional as F
from torch import nn, optim
from toy import regression

torch.manual_seed(2)
x, y, x_val, y_val = regression()
y, y_val = y.clamp(min=0), y_val.clamp(min=0)
model = nn.Sequential(nn.Linear(8, 32), nn.ReLU(), nn.Linear(32, 1), nn.Softplus())
optimizer = optim.Adam(model.parameters(), lr=0.01)
for _ in range(150):
    rows = torch.randint(len(x), (32,))
    loss = F.mse_loss(model(x[rows]), y[rows])
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
model.eval()
with torch.no_grad():
    print("validation loss", F.mse_loss(model(x_val), y_val).item())
