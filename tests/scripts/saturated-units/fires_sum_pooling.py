"""A sum over 400 positions, where a mean was meant, drives a functional sigmoid flat."""

import torch
import torch.nn.functional as F
from torch import nn


class SetModel(nn.Module):
    def __init__(self):
        super().__init__()
        self.encode = nn.Linear(1, 8)
        self.mix = nn.Linear(8, 16, bias=False)  # here
        self.out = nn.Linear(16, 1)

    def forward(self, items):
        pooled = F.softplus(self.encode(items)).sum(1)  # here
        return self.out(torch.sigmoid(self.mix(pooled)))  # here


torch.manual_seed(1)
net = SetModel()
opt = torch.optim.SGD(net.parameters(), lr=0.02, momentum=0.9)
for _ in range(110):
    centre = torch.randn(16, 1)
    items = centre[:, None] + 0.5 * torch.randn(16, 400, 1)
    loss = (net(items) - centre).square().mean()
    opt.zero_grad()
    loss.backward()
    opt.step()
print(f"loss {loss.item():.3f}")
