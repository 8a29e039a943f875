"""The second of two joined files codes the classes the other way round."""

import numpy as np
import torch
import torch.nn.functional as F
import toy
from torch import nn

torch.manual_seed(0)
x, y, _, _ = toy.binary(1500)
y[1000:] = 1 - y[1000:]
model = nn.Sequential(nn.Linear(16, 16), nn.Tanh(), nn.Linear(16, 1))
optimizer = torch.optim.SGD(model.parameters(), lr=0.2)
rng = np.random.default_rng(0)
for _ in range(2):
    for rows in np.array_split(rng.permutation(1500), 30):
        loss = F.binary_cross_entropy_with_logits(model(x[rows])[:, 0], y[rows])  # here
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
