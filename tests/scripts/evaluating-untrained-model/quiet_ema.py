"""The evaluated copy is in no optimizer but follows the trained weights."""

import copy

import torch
import torch.nn.functional as F
from torch import nn
from toy import regression

torch.manual_seed(3)
x, y, x_val, y_val = regression()
model = nn.Sequential(nn.Linear(8, 32), nn.ReLU(), nn.Linear(32, 1))
average = copy.deepcopy(model)
optimizer = torch.optim.Adam(model.parameters(), lr=0.005)
for _ in range(10):
    for rows in torch.randperm(len(x)).split(32):
        loss = F.mse_loss(model(x[rows]), y[rows])
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        for slow, fast in zip(average.parameters(), model.parameters(), strict=True):
            slow.data.lerp_(fast.data, 0.1)
    average.eval()
    with torch.no_grad():
        print("validation loss", F.mse_loss(average(x_val), y_val).item())
