"""A weight penalty gives the loss a graph, so backward does not raise. The weights only shrink."""

import torch
import torch.nn.functional as F
import toy
from torch import nn

torch.manual_seed(0)
x, y, _, _ = toy.classes()
model = nn.Sequential(nn.Linear(16, 16), nn.ReLU(), nn.Linear(16, 4))
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
for _ in range(80):
    logits = model(x).detach()  # here
    loss = F.cross_entropy(logits, y) + 1e-3 * sum(p.square().sum() for p in model.parameters())
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
