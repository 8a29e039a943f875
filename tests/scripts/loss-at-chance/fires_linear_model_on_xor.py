"""With no activation between its layers the model is linear, and cannot beat a coin on XOR."""

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(1)
points = torch.randn(8000, 2)
labels = (points.prod(1, keepdim=True) > 0).float()
net = nn.Sequential(nn.Linear(2, 16), nn.Linear(16, 1))  # here
opt = torch.optim.SGD(net.parameters(), lr=0.1, momentum=0.9)
for _ in range(3):
    for rows in torch.randperm(len(points)).split(64):
        loss = F.binary_cross_entropy_with_logits(net(points[rows]), labels[rows])  # here
        loss.backward()  # here
        opt.step()
        opt.zero_grad()
print(f"loss {loss.item():.3f}")
