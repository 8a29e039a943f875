"""The summed gradients are divided before the step."""

import torch
import torch.nn.functional as F
from torch import nn, optim
from toy import classes

torch.manual_seed(1)
x, y, x_val, y_val = classes()
model = nn.Sequential(nn.Linear(16, 32), nn.ReLU(), nn.Linear(32, 4))
optimizer = optim.SGD(model.parameters(), lr=0.1, momentum=0.9)
for _ in range(15):
    for group in torch.randperm(len(x)).split(128):
        optimizer.zero_grad()
        for rows in group.split(32):
            F.cross_entropy(model(x[rows]), y[rows]).backward()
        for p in model.parameters():
            p.grad.data /= 4
        optimizer.step()
model.eval()
with torch.no_grad():
    print("accuracy", (model(x_val).argmax(1) == y_val).float().mean().item())
