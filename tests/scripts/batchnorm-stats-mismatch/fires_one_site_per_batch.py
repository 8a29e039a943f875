"""Each batch comes from one of two sites, whose offsets the running statistics blur."""

import torch
import torch.nn.functional as F
from torch import nn
from toy import regression

torch.manual_seed(0)
x, y, x_val, y_val = regression()
offset = torch.randn(8)
sites = [(x[:256] + offset, y[:256]), (x[256:] - offset, y[256:])]
held_out = [(x_val[:128] + offset, y_val[:128]), (x_val[128:] - offset, y_val[128:])]
norm = nn.BatchNorm1d(32)  # here
model = nn.Sequential(nn.Linear(8, 32), norm, nn.ReLU(), nn.Linear(32, 1))  # here
optimizer = torch.optim.Adam(model.parameters(), lr=0.005)
for _ in range(8):
    model.train()
    for inputs, targets in sites * 10:
        rows = torch.randint(len(inputs), (64,))
        loss = F.mse_loss(model(inputs[rows]), targets[rows])  # here
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    model.eval()
    with torch.no_grad():
        errors = [F.mse_loss(model(a), b).item() for a, b in held_out]  # here
    print("training loss", loss.item(), "validation loss", sum(errors) / 2)
