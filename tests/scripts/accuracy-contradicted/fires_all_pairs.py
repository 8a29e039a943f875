"""A column of decisions meets a row of labels."""

import torch
import torch.nn.functional as F
from torch import nn, optim
from toy import classes

torch.manual_seed(0)
x, y, x_val, y_val = classes()
model = nn.Sequential(nn.Linear(16, 32), nn.ReLU(), nn.Linear(32, 4))
optimizer = optim.Adam(model.parameters(), lr=0.02)


def train():
    for rows in torch.randperm(len(x)).split(64):
        optimizer.zero_grad()
        F.cross_entropy(model(x[rows]), y[rows]).backward()
        optimizer.step()


for _ in range(3):
    train()
    with torch.no_grad():
        hits = model(x_val).argmax(1, keepdim=True) == y_val  # here
    print(f"val_acc {hits.float().mean():.3f}")
