"""Each client of a federation holds one class."""

import copy

import torch
import torch.nn.functional as F
from torch import nn
from toy import classes

torch.manual_seed(0)
x, y, *_ = classes(classes=2)
shared = nn.Linear(16, 2)
for label in range(2):
    model = copy.deepcopy(shared)
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
    for rows in torch.randint(200, (25, 32)):
        loss = F.cross_entropy(model(x[y == label][rows]), y[y == label][rows])
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
