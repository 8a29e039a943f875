"""Gradient values are clipped after the step has used them."""

import torch
import torch.nn.functional as F
from torch import nn
from torch.nn.utils import clip_grad_value_ as clip
from toy import regression

torch.manual_seed(1)
x, y, x_val, y_val = regression()
model = nn.Sequential(nn.Linear(8, 32), nn.ReLU(), nn.Linear(32, 1))
optimizer = torch.optim.Adam(model.parameters(), lr=0.005)
for _ in range(150):
    rows = torch.randint(len(x), (32,))
    loss = (model(x[rows]) - y[rows]).pow(2).mean()
    loss.backward()
    optimizer.step()  # here
    clip(model.parameters(), 0.05)  # here
    optimizer.zero_grad()
model.eval()
with torch.no_grad():
    print("validation loss", F.mse_loss(model(x_val), y_val).item())
