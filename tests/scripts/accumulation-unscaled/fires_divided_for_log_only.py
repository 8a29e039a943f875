"""The hand-written mean loss is divided for the log, after backward has summed it."""

import torch
import torch.nn.functional as F
from torch import nn, optim
from toy import regression

torch.manual_seed(1)
x, y, x_val, y_val = regression()
net = nn.Sequential(nn.Linear(8, 32), nn.ReLU(), nn.Linear(32, 1))
sgd = optim.SGD(net.parameters(), lr=0.03)


def update(rows, pieces=4):
    sgd.zero_grad()
    logged = 0.0
    for part in rows.chunk(pieces):
        loss = ((net(x[part]) - y[part]) ** 2).mean()  # here
        loss.backward()  # here
        logged += loss.item() / pieces
    sgd.step()  # here
    return logged


history = [update(torch.randperm(len(x))[:128]) for _ in range(70)]
net.eval()
with torch.no_grad():
    print("validation loss", F.mse_loss(net(x_val), y_val).item())
