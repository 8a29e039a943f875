"""A search tries rates that are far too low and far too high, and keeps the best."""

import torch
import torch.nn.functional as F
from torch import nn
from toy import classes

torch.manual_seed(0)
x, y, x_val, y_val = classes()
losses = {}
for rate in (1e-7, 1e-2, 3.0):
    net = nn.Sequential(nn.Linear(16, 32), nn.ReLU(), nn.Linear(32, 4))
    optimizer = torch.optim.Adam(net.parameters(), lr=rate)
    for rows in torch.randint(len(x), (80, 32)):
        optimizer.zero_grad()
        F.cross_entropy(net(x[rows]), y[rows]).backward()
        optimizer.step()
    with torch.no_grad():
        losses[rate] = F.cross_entropy(net.eval()(x_val), y_val).item()
print("best rate", min(losses, key=losses.get))
