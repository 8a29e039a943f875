"""Every micro-batch clears the gradients, so a step sees only the last of four."""

import torch
import torch.nn.functional as F
from torch import nn, optim
from toy import regression

torch.manual_seed(1)
x, y, x_val, y_val = regression()
net = nn.Sequential(nn.Linear(8, 32), nn.ReLU(), nn.Linear(32, 1))
opt = optim.AdamW(net.parameters(), lr=0.01)
for _ in range(15):
    for i, rows in enumerate(torch.randperm(len(x)).split(32), start=1):
        net.zero_grad(set_to_none=False)  # here
        loss = (net(x[rows]) - y[rows]).square().mean() / 4
        loss.backward()
        if i % 4 == 0:
            opt.step()  # here
net.eval()
with torch.no_grad():
    print("validation loss", F.mse_loss(net(x_val), y_val).item())
