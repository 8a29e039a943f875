"""Each epoch builds a new scheduler, which never gets to its first cut."""

import torch
import torch.nn.functional as F
from torch import nn
from toy import classes

torch.manual_seed(0)
x, y, *_ = classes()
model = nn.Sequential(nn.Linear(16, 32), nn.ReLU(), nn.Linear(32, 4))
optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
for _ in range(8):
    scheduler = torch.optim.lr_scheduler.StepLR(optimizer, 3, 0.5)  # here
    for rows in torch.randint(len(x), (4, 32)):
        loss = F.cross_entropy(model(x[rows]), y[rows])
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    scheduler.step()
