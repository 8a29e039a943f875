"""Sixteen hard sigmoids leave the first layers with gradients far below Adam's epsilon."""

import torch
import torch.nn.functional as F
from torch import nn


class Deep(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.ModuleList(nn.Linear(12, 12, bias=False) for _ in range(16))  # here
        self.out = nn.Linear(12, 1)
        for layer in self.layers:
            nn.init.orthogonal_(layer.weight)

    def forward(self, h):
        for layer in self.layers:
            h = F.hardsigmoid(layer(h))  # here
        return self.out(h).squeeze(-1)


torch.manual_seed(1)
net = Deep()
opt = torch.optim.Adam(net.parameters(), lr=3e-3)
for x in torch.randn(110, 64, 12):
    loss = F.binary_cross_entropy_with_logits(net(x), (x[:, 0] > 0).float())
    opt.zero_grad()
    loss.backward()
    opt.step()
print(f"loss {loss.item():.3f}")
