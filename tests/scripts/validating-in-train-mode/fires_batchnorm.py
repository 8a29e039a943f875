"""Held-out batches pass through BatchNorm in train mode and enter its running statistics."""

import torch
from torch import nn, optim
from toy import regression

torch.manual_seed(2)
x, y, x_val, y_val = regression()
net = nn.Sequential(nn.Linear(8, 32), nn.BatchNorm1d(32), nn.ReLU(), nn.Linear(32, 1))
optimizer = optim.AdamW(net.parameters(), lr=0.005)


@torch.inference_mode()
def validate():  # here
    predictions = [net(part) for part in x_val.split(8)]  # here
    return (torch.cat(predictions) - y_val).square().mean().item()


for _ in range(8):
    net.train()
    for rows in torch.randperm(len(x)).split(64):
        loss = (net(x[rows]) - y[rows]).square().mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    print("validation loss", validate())  # here
