"""Positives and negatives are joined and sliced in order, so the last half decides the model."""

import torch
import torch.nn.functional as F
from torch import nn


def sample(count):
    x = torch.cat([torch.randn(count, 6) + 0.4, torch.randn(count, 6) - 0.4])
    return x, torch.cat([torch.ones(count, 1), torch.zeros(count, 1)])


torch.manual_seed(1)
(x, y), (x_val, y_val) = sample(1000), sample(200)
net = nn.Sequential(nn.Linear(6, 16), nn.ReLU(), nn.Linear(16, 1))
opt = torch.optim.SGD(net.parameters(), lr=0.1)
for _ in range(2):
    for rows in torch.arange(len(x)).split(20):  # here
        inputs, labels = x[rows], y[rows]  # here
        loss = F.binary_cross_entropy_with_logits(net(inputs), labels)  # here
        opt.zero_grad()
        loss.backward()
        opt.step()
net.eval()
with torch.no_grad():
    print(f"validation loss {F.binary_cross_entropy_with_logits(net(x_val), y_val):.3f}")
