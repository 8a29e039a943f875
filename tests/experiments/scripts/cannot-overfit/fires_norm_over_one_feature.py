"""LayerNorm over an axis of size 1 turns every input into the same value."""

import torch
import torch.nn.functional as F
import toy
from torch import nn

torch.manual_seed(0)
x, y, _, _ = toy.classes()
model = nn.Sequential(nn.LayerNorm(1), nn.Flatten(), nn.Linear(16, 32), nn.Tanh(), nn.Linear(32, 4))
optimizer = torch.optim.Adam(model.parameters(), lr=3e-3)
for _ in range(8):
    for rows in torch.randperm(512).split(32):
        loss = F.cross_entropy(model(x[rows, :, None]), y[rows])  # here
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
