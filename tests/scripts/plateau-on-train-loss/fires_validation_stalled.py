"""The full-batch training loss keeps falling, so the rate is never cut while validation stalls."""

import copy

import torch
from torch import nn, optim
from torch.optim.lr_scheduler import ReduceLROnPlateau
from toy import regression

torch.manual_seed(0)
x, y, x_val, y_val = regression()
x, y = x[:96], y[:96] + 0.3 * torch.randn(96, 1)
net = nn.Sequential(nn.Linear(8, 32), nn.ReLU(), nn.Linear(32, 1))
optimizer = optim.Adam(net.parameters(), lr=0.02)
plateau = ReduceLROnPlateau(optimizer, factor=0.5, patience=10)
best, best_weights = float("inf"), None
for _ in range(150):
    net.train()
    loss = (net(x) - y).square().mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    net.eval()
    with torch.no_grad():
        val_loss = (net(x_val) - y_val).square().mean().item()
    if val_loss < best:
        best, best_weights = val_loss, copy.deepcopy(net.state_dict())
    plateau.step(loss.detach())  # here
net.load_state_dict(best_weights)
print("best", best, "last", val_loss, "rate", optimizer.param_groups[0]["lr"])
