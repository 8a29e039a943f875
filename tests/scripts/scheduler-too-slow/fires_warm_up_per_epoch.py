"""A warm-up of 100 batches is stepped once per epoch and never nears its end."""

import torch
import torch.nn.functional as F
from torch import nn, optim
from torch.optim.lr_scheduler import LambdaLR
from toy import regression

torch.manual_seed(0)
x, y, x_val, y_val = regression()


def train_epoch(net, optimizer):
    net.train()
    for rows in torch.randperm(len(x)).split(32):
        loss = (net(x[rows]) - y[rows]).square().mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()


model = nn.Sequential(nn.Linear(8, 32), nn.ReLU(), nn.Linear(32, 1))
optimizer = optim.AdamW(model.parameters(), lr=0.005)
warm_up = LambdaLR(optimizer, lambda step: min(1.0, (step + 1) / 100))  # here
for _ in range(14):
    train_epoch(model, optimizer)
    warm_up.step()  # here
model.eval()
with torch.no_grad():
    print("validation loss", F.mse_loss(model(x_val), y_val).item())
