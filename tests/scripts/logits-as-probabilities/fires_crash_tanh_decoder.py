"""A decoder ends in tanh, whose negative values are no probabilities."""

import torch
import torch.nn.functional as F
from torch import nn
from toy import images

torch.manual_seed(4)
x, y, x_val, y_val = images()
pixels = torch.sigmoid(x).flatten(1)
model = nn.Sequential(nn.Linear(64, 32), nn.ReLU(), nn.Linear(32, 64), nn.Tanh())  # here
optimizer = torch.optim.Adam(model.parameters(), lr=0.005)
for _ in range(8):
    for rows in torch.randperm(len(x)).split(32):
        loss = F.binary_cross_entropy(model(pixels[rows]), pixels[rows])  # here
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
print("training loss", loss.item())
