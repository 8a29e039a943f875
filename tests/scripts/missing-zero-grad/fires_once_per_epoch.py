"""Gradients are cleared once per epoch although every batch is stepped."""

import torch
import torch.nn.functional as F
from torch import nn
from toy import binary

torch.manual_seed(3)
x, y, x_val, y_val = binary()
model = nn.Sequential(nn.Linear(16, 32), nn.ReLU(), nn.Linear(32, 1))
optimizer = torch.optim.Adam(model.parameters(), lr=0.005)


def train_epoch():
    model.train()
    optimizer.zero_grad()  # here
    for rows in torch.randperm(len(x)).split(32):
        loss = F.binary_cross_entropy_with_logits(model(x[rows]).squeeze(1), y[rows])
        loss.backward()  # here
        optimizer.step()  # here


for _ in range(8):
    train_epoch()
model.eval()
with torch.no_grad():
    print("accuracy", ((model(x_val).squeeze(1) > 0) == y_val).float().mean().item())
