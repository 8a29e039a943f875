"""Each row is scored against all the others."""

import torch
import torch.nn.functional as F
import toy
from torch import nn

torch.manual_seed(0)
x = toy.classes()[0]
encoder = nn.Linear(16, 8)
optimizer = torch.optim.Adam(encoder.parameters(), lr=1e-2)
for rows in torch.randperm(512).split(32):
    first, second = (encoder(x[rows] + 0.1 * torch.randn(32, 16)) for _ in range(2))
    optimizer.zero_grad()
    F.cross_entropy(first @ second.T, torch.arange(32)).backward()
    optimizer.step()
