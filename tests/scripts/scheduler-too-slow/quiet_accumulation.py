"""The schedule moves once per optimizer step, which is every fourth batch."""

import torch
import torch.nn.functional as F
from torch import nn, optim
from toy import regression

torch.manual_seed(0)
x, y, x_val, y_val = regression()
model = nn.Sequential(nn.Linear(8, 32), nn.ReLU(), nn.Linear(32, 1))
optimizer = torch.optim.Adam(model.parameters(), lr=0.005)
scheduler = optim.lr_scheduler.OneCycleLR(optimizer, max_lr=0.04, epochs=15, steps_per_epoch=4)
for _ in range(15):
    for i, rows in enumerate(torch.randperm(len(x)).split(32), start=1):
        (F.mse_loss(model(x[rows]), y[rows]) / 4).backward()
        if i % 4 == 0:
            optimizer.step()
            optimizer.zero_grad()
            scheduler.step()
model.eval()
with torch.no_grad():
    print("validation loss", F.mse_loss(model(x_val), y_val).item())
