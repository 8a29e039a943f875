"""Gradients are zeroed in place through .data, which leaves their version unchanged."""

import torch
import torch.nn.functional as F
from torch import nn, optim
from toy import regression

torch.manual_seed(3)
x, y, x_val, y_val = regression()
model = nn.Sequential(nn.Linear(8, 32), nn.ReLU(), nn.Linear(32, 1))
optimizer = optim.SGD(model.parameters(), lr=0.05)
for _ in range(200):
    rows = torch.randint(len(x), (32,))
    loss = F.mse_loss(model(x[rows]), y[rows])
    for p in model.parameters():
        if p.grad is not None:
            p.grad.data.zero_()
    loss.backward()
    optimizer.step()
model.eval()
with torch.no_grad():
    print("validation loss", F.mse_loss(model(x_val), y_val).item())
