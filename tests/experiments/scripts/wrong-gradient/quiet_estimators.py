"""Straight-through rounding, a reversal, a stop-gradient, ReLU and dropout together."""

import torch
import torch.nn.functional as F
import toy
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

torch.manual_seed(0)


class Round(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return (4 * x).round() / 4

    @staticmethod
    def backward(ctx, grad):
        return grad


class Reverse(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x.clone()

    @staticmethod
    def backward(ctx, grad):
        return -0.1 * grad


body = nn.Sequential(nn.Linear(16, 24), nn.ReLU(), nn.Dropout(0.1))
head, critic = nn.Linear(24, 4), nn.Linear(24, 1)
optimizer = torch.optim.Adam(nn.ModuleList([body, head, critic]).parameters(), lr=1e-2)
for x, y in DataLoader(TensorDataset(*toy.classes()[:2]), 32):
    h = Round.apply(body(x))
    h = h / h.detach().std()
    loss = F.cross_entropy(head(h), y) + F.mse_loss(critic(Reverse.apply(h)), x[:, :1])
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
