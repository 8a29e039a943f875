"""One layer starts so far out that the run is over before it has come back."""

import torch
import torch.nn.functional as F
import toy
from torch import nn

torch.manual_seed(0)
x, y, _, _ = toy.regression()
model = nn.Linear(8, 1)
nn.init.normal_(model.weight, std=8)  # here
optimizer = torch.optim.Adam(model.parameters(), lr=1e-2)
for _ in range(150):
    optimizer.zero_grad()
    F.mse_loss(model(x), y).backward()
    optimizer.step()
