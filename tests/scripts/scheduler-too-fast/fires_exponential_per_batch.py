"""A decay of 0.9 per epoch is applied after every batch."""

import torch
import torch.nn.functional as F
from torch import nn, optim
from toy import binary

torch.manual_seed(2)
x, y, x_val, y_val = binary()
model = nn.Sequential(nn.Linear(16, 32), nn.ReLU(), nn.Linear(32, 1))
optimizer = optim.Adam(model.parameters(), lr=0.003)
scheduler = optim.lr_scheduler.ExponentialLR(optimizer, gamma=0.9)  # here
for _ in range(12):
    for rows in torch.randperm(len(x)).split(32):
        loss = F.binary_cross_entropy_with_logits(model(x[rows]).squeeze(1), y[rows])
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        scheduler.step()  # here
    model.eval()
    with torch.no_grad():
        print("accuracy", ((model(x_val).squeeze(1) > 0) == y_val).float().mean().item())
