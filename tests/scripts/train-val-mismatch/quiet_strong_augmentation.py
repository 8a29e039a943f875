"""Gain, offset and noise widen the training inputs only, and validation on clean ones is good."""

import torch
import torch.nn.functional as F
from torch import nn
from toy import images

torch.manual_seed(0)
x, y, x_val, y_val = images()
model = nn.Sequential(nn.Flatten(), nn.Linear(64, 32), nn.ReLU(), nn.Linear(32, 4))
optimizer = torch.optim.Adam(model.parameters(), lr=3e-3)
for _ in range(10):
    model.train()
    for rows in torch.randperm(len(x)).split(32):
        gain, offset = 0.7 + 1.3 * torch.rand(32, 1, 1, 1), torch.rand(32, 1, 1, 1)
        augmented = gain * x[rows] + offset + torch.randn(32, 1, 8, 8)
        optimizer.zero_grad()
        F.cross_entropy(model(augmented), y[rows]).backward()
        optimizer.step()
    model.eval()
    with torch.no_grad():
        print(f"validation loss {F.cross_entropy(model(x_val), y_val):.3f}")
