"""A generator is trained until a critic calls all its output real."""

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)
model, critic = nn.Linear(4, 8), nn.Linear(8, 1).requires_grad_(False)
optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
real = torch.ones(32, 1)
for _ in range(40):
    loss = F.binary_cross_entropy_with_logits(critic(model(torch.randn(32, 4))), real)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
