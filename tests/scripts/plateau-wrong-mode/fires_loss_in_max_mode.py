"""The validation loss is given to a scheduler in max mode, which cuts the rate as it falls."""

import torch
from torch import nn, optim
from torch.optim.lr_scheduler import ReduceLROnPlateau as Plateau
from toy import regression

torch.manual_seed(0)
x, y, x_val, y_val = regression()
net = nn.Sequential(nn.Linear(8, 32), nn.ReLU(), nn.Linear(32, 1))
optimizer = optim.SGD(net.parameters(), lr=0.02)
plateau = Plateau(optimizer, mode="max", factor=0.3, patience=2)  # here
for step in range(1, 151):
    net.train()
    rows = torch.randint(len(x), (32,))
    loss = (net(x[rows]) - y[rows]).square().mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    if step % 10 == 0:
        net.eval()
        with torch.no_grad():
            val_loss = (net(x_val) - y_val).square().mean()
        plateau.step(val_loss)  # here
print("validation loss", val_loss.item(), "rate", optimizer.param_groups[0]["lr"])
