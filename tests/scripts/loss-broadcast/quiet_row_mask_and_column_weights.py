"""An (N, 1) mask and (N,) column weights scale an error that is square by chance."""

import torch
import torch.nn.functional as F
from torch import nn, optim
from toy import regression

torch.manual_seed(3)
x, y, x_val, y_val = regression()
mixing = torch.randn(8, 32) / 8**0.5
targets, known = x @ mixing, (torch.rand(len(x), 1) > 0.2).float()
column_weights = torch.linspace(0.5, 1.5, 32)
model = nn.Sequential(nn.Linear(8, 32), nn.ReLU(), nn.Linear(32, 32))
optimizer = optim.Adam(model.parameters(), lr=0.01)
for _ in range(10):
    for rows in torch.randperm(len(x)).split(32):
        squared = (model(x[rows]) - targets[rows]) ** 2
        loss = (squared * (known[rows] * column_weights)).mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
y_val = x_val @ mixing
model.eval()
with torch.no_grad():
    print("validation loss", F.mse_loss(model(x_val), y_val).item())
