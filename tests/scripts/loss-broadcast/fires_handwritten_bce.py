"""A hand-written cross-entropy multiplies (N,) labels by (N, 1) log-probabilities."""

import torch
import torch.nn.functional as F
from torch import nn
from toy import binary

torch.manual_seed(0)
x, y, x_val, y_val = binary()


def bce(logits, labels):
    each = labels * F.logsigmoid(logits) + (1 - labels) * F.logsigmoid(-logits)  # here
    return -each.mean()


model = nn.Sequential(nn.Linear(16, 32), nn.ReLU(), nn.Linear(32, 1))
optimizer = torch.optim.Adam(model.parameters(), lr=0.005)
for _ in range(8):
    for rows in torch.randperm(len(x)).split(32):
        loss = bce(model(x[rows]), y[rows])  # here
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
model.eval()
with torch.no_grad():
    print("accuracy", ((model(x_val).squeeze(1) > 0) == y_val).float().mean().item())
