"""The second input is left out of half the steps, as in guidance training."""

import torch
import torch.nn.functional as F
import toy
from torch import nn

torch.manual_seed(0)


class Towers(nn.Module):
    def __init__(self):
        super().__init__()
        self.tower, self.head = nn.Linear(8, 12), nn.Linear(24, 4)

    def forward(self, left, right):
        if torch.rand(()) < 0.5:
            right = torch.zeros(len(left), 8)
        return self.head(torch.cat([self.tower(left), self.tower(right)], 1).relu())


x, y, _, _ = toy.classes()
model = Towers()
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
for rows in torch.randperm(512).split(32):
    logits = model(*x[rows].chunk(2, dim=1))
    F.cross_entropy(logits, y[rows]).backward()
    optimizer.step()
    optimizer.zero_grad()
