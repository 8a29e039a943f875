"""A GRU with the default layout is given (batch, time, features)."""

import torch
import toy
from torch import nn

torch.manual_seed(0)


class Forecaster(nn.Module):
    def __init__(self):
        super().__init__()
        self.gru, self.head = nn.GRU(4, 8), nn.Linear(8, 1)  # here

    def forward(self, x):
        steps, _ = self.gru(x)
        return self.head(steps[:, -1])


x, y, _, _ = toy.sequences(64)
model = Forecaster()
optimizer = torch.optim.Adam(model.parameters(), lr=1e-2)
for start in range(0, 64, 6):
    loss = (model(x[start : start + 6]) - y[start : start + 6]).square().mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
