"""A sweep trains one fresh model per learning rate on the same data."""

import torch
import torch.nn.functional as F
from torch import nn, optim
from toy import regression

torch.manual_seed(4)
x, y, x_val, y_val = regression()
for lr in (0.005, 0.01, 0.02, 0.03):
    model = nn.Sequential(nn.Linear(8, 32), nn.ReLU(), nn.Linear(32, 1))
    optimizer = optim.Adam(model.parameters(), lr=lr)
    for _ in range(4):
        for rows in torch.randperm(len(x)).split(32):
            loss = F.mse_loss(model(x[rows]), y[rows])
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
    model.eval()
    with torch.no_grad():
        print("validation loss", F.mse_loss(model(x_val), y_val).item())
