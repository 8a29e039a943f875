"""Each step wraps the trained layers in a new container, which adds no weights."""

import torch
import torch.nn.functional as F
from torch import nn
from toy import classes

torch.manual_seed(0)
x, y, *_ = classes()
body = nn.Sequential(nn.Linear(16, 32), nn.ReLU(), nn.Linear(32, 4))
optimizer = torch.optim.Adam(body.parameters(), lr=0.01)


class Tempered(nn.Module):
    def __init__(self, inner, temperature):
        super().__init__()
        self.inner, self.temperature = inner, temperature

    def forward(self, inputs):
        return self.inner(inputs) / self.temperature


for step, rows in enumerate(torch.randint(len(x), (40, 32))):
    optimizer.zero_grad()
    F.cross_entropy(Tempered(body, 2 - step / 40)(x[rows]), y[rows]).backward()
    optimizer.step()
