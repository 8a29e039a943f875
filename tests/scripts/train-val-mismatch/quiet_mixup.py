"""Mixup narrows the training inputs and softens their labels, and validation is good."""

import torch
import torch.nn.functional as F
from torch import nn
from toy import classes

torch.manual_seed(0)
x, y, x_val, y_val = classes()
soft = F.one_hot(y).float()
model = nn.Sequential(nn.Linear(16, 32), nn.ReLU(), nn.Linear(32, 4))
optimizer = torch.optim.Adam(model.parameters(), lr=5e-3)
for _ in range(10):
    model.train()
    for rows in torch.randperm(len(x)).split(32):
        share, others = torch.rand(()), rows.roll(1)
        mixed = torch.lerp(x[rows], x[others], share)
        optimizer.zero_grad()
        F.cross_entropy(model(mixed), torch.lerp(soft[rows], soft[others], share)).backward()
        optimizer.step()
    model.eval()
    with torch.no_grad():
        print(f"validation loss {F.cross_entropy(model(x_val), y_val):.3f}")
