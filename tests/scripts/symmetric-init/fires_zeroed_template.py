"""The model that trains is a deep copy of a template whose weights were zeroed."""

import copy

import torch
import torch.nn.functional as F
import toy
from torch import nn

torch.manual_seed(0)
x, y, _, _ = toy.classes()
template = nn.Sequential(nn.Linear(16, 16), nn.ReLU(), nn.Linear(16, 4))
for weight in template.parameters():
    nn.init.zeros_(weight)  # here
model = copy.deepcopy(template)
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
for _ in range(100):
    optimizer.zero_grad()
    F.cross_entropy(model(x), y).backward()
    optimizer.step()
