"""The optimizer holds the original's weights while a deep copy is trained."""

import copy

import torch
import torch.nn.functional as F
from torch import nn, optim
from toy import classes

torch.manual_seed(2)
x, y, x_val, y_val = classes()
template = nn.Sequential(nn.Linear(16, 32), nn.ReLU(), nn.Linear(32, 4))
optimizer = optim.AdamW(template.parameters(), lr=0.005)  # here
model = copy.deepcopy(template)  # here
for _ in range(8):
    for rows in torch.randperm(len(x)).split(32):
        loss = F.cross_entropy(model(x[rows]), y[rows])
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()  # here
model.eval()
with torch.no_grad():
    print("accuracy", (model(x_val).argmax(1) == y_val).float().mean().item())
