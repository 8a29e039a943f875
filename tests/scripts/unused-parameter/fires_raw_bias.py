"""A raw bias tensor is given to the optimizer but left out of the formula."""

import torch
from torch import nn, optim
from toy import regression

torch.manual_seed(3)
x, y, x_val, y_val = regression()
w1 = nn.Parameter(torch.randn(8, 32) / 8**0.5)
b1 = nn.Parameter(torch.zeros(32))  # here
w2 = nn.Parameter(torch.randn(32, 1) / 32**0.5)
b2 = nn.Parameter(torch.zeros(1))
optimizer = optim.SGD([w1, b1, w2, b2], lr=0.05)  # here


def predict(inputs):
    return torch.relu(inputs @ w1) @ w2 + b2  # here


for _ in range(10):
    for rows in torch.randperm(len(x)).split(32):
        loss = (predict(x[rows]) - y[rows]).square().mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
with torch.no_grad():
    print("validation loss", (predict(x_val) - y_val).square().mean().item())
