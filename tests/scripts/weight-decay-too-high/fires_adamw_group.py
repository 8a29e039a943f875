"""One AdamW group has a decay of 50, typed for 0.05, which holds its matrices near zero."""

import torch
from torch import nn


def make_optimizer(net):
    matrices = [p for p in net.parameters() if p.ndim > 1]
    biases = [p for p in net.parameters() if p.ndim == 1]
    decayed = {"params": matrices, "weight_decay": 50.0}  # here
    return torch.optim.AdamW([decayed, {"params": biases, "weight_decay": 0.0}], lr=3e-3)  # here


torch.manual_seed(2)
net = nn.Sequential(nn.Linear(6, 24), nn.Tanh(), nn.Linear(24, 24), nn.Tanh(), nn.Linear(24, 1))
opt = make_optimizer(net)
for x in torch.randn(220, 64, 6):
    loss = (net(x) - x[:, :1] + x[:, 1:2]).square().mean()
    loss.backward()
    opt.step()  # here
    opt.zero_grad()
print(f"loss {loss.item():.3f}")
