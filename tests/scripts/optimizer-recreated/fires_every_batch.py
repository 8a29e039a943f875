"""A new Adam is built for every batch, so its moments never build up."""

import torch
import torch.nn.functional as F
from torch import nn
from toy import regression

torch.manual_seed(0)
x, y, x_val, y_val = regression()
model = nn.Sequential(nn.Linear(8, 32), nn.ReLU(), nn.Linear(32, 1))


def train_step(model, inputs, targets):
    optimizer = torch.optim.Adam(model.parameters(), lr=0.005)  # here
    loss = F.mse_loss(model(inputs), targets)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()


for _ in range(10):
    for rows in torch.randperm(len(x)).split(32):
        train_step(model, x[rows], y[rows])  # here
model.eval()
with torch.no_grad():
    print("validation loss", F.mse_loss(model(x_val), y_val).item())
