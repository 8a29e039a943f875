"""A rate of 1 is what LBFGS expects, and its first long steps solve the problem."""

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)
x = torch.randn(256, 10)
y = (x[:, 0] + 0.5 * torch.randn(256) > 0).float()
model = nn.Linear(10, 1)
optimizer = torch.optim.LBFGS(model.parameters(), lr=1.0, max_iter=3)


def closure():
    optimizer.zero_grad()
    loss = F.binary_cross_entropy_with_logits(model(x).squeeze(1), y)
    loss.backward()
    return loss


for _ in range(100):
    loss = optimizer.step(closure)
print(f"loss {loss.item():.3f}")
