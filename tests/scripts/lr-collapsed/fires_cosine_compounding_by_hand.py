import math

import torch
import torch.nn.functional as F
from torch import nn
from toy import classes

torch.manual_seed(0)
x, y, _, _ = classes()
model = nn.Sequential(nn.Linear(16, 32), nn.ReLU(), nn.Linear(32, 4))
optimizer = torch.optim.SGD(model.parameters(), lr=0.03, momentum=0.9)
for step, rows in enumerate(torch.randint(len(x), (260, 32))):
    optimizer.zero_grad()
    F.cross_entropy(model(x[rows]), y[rows]).backward()
    optimizer.step()
    for group in optimizer.param_groups:
        group["lr"] = group["lr"] * (1 + math.cos(math.pi * step / 260)) / 2  # here
