"""Eleven batches are stepped in threes, and the next epoch's clear drops the last two."""

import torch
import torch.nn.functional as F
from torch import nn
from toy import regression

torch.manual_seed(4)
x, y, x_val, y_val = regression(n=352)


def train_epoch(model, optimizer, group=3):
    optimizer.zero_grad()  # here
    for count, rows in enumerate(torch.randperm(len(x)).split(32), start=1):
        error = model(x[rows]) - y[rows]
        (error.square().mean() / group).backward()  # here
        if count % group == 0:  # here
            optimizer.step()  # here
            optimizer.zero_grad()


model = nn.Sequential(nn.Linear(8, 32), nn.ReLU(), nn.Linear(32, 1))
optimizer = torch.optim.SGD(model.parameters(), lr=0.05, momentum=0.9)
for _ in range(20):
    train_epoch(model, optimizer)
model.eval()
with torch.no_grad():
    print("validation loss", F.mse_loss(model(x_val), y_val).item())
