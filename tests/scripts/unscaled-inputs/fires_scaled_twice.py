"""Values that are already of size 1 are divided by 255 again, so the signal is lost in the bias."""

import torch
import torch.nn.functional as F
from torch import nn
from toy import classes

torch.manual_seed(0)
x, y, _, _ = classes()
x = x / 255  # here
model = nn.Sequential(nn.Linear(16, 32), nn.ReLU(), nn.Linear(32, 4))
optimizer = torch.optim.SGD(model.parameters(), lr=0.05, momentum=0.9)
for rows in torch.randint(len(x), (200, 32)):
    loss = F.cross_entropy(model(x[rows]), y[rows])  # here
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
