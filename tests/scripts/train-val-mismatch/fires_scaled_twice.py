"""Validation divides by 255 once more than training does, so its inputs are all near zero."""

import torch
from torch import nn
from toy import regression


def evaluate(net, inputs, target):
    net.eval()
    with torch.no_grad():
        prediction = net(inputs / 255)  # here
    return (prediction - target).pow(2).mean().item()  # here


torch.manual_seed(1)
x, y, x_val, y_val = regression()
net = nn.Sequential(nn.Linear(8, 32), nn.ReLU(), nn.Linear(32, 1))
opt = torch.optim.SGD(net.parameters(), lr=0.02, momentum=0.9)
for step in range(1, 201):
    net.train()
    rows = torch.randint(len(x), (32,))
    (net(x[rows]) - y[rows]).pow(2).mean().backward()
    opt.step()
    opt.zero_grad()
    if step % 25 == 0:
        print(f"validation loss {evaluate(net, x_val, y_val):.3f}")  # here
