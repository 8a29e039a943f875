"""No constant prediction can be set against a triplet loss, and the weights stand still."""

import torch
import torch.nn.functional as F
from torch import nn
from toy import classes

torch.manual_seed(0)
x, *_ = classes()
model = nn.Sequential(nn.Linear(16, 32), nn.ReLU(), nn.Linear(32, 8))
optimizer = torch.optim.SGD(model.parameters(), lr=1e-6)  # here
for rows in torch.randint(len(x), (70, 32)):
    near, far = x[rows] + torch.randn(32, 16), x[rows.flip(0)]
    loss = F.triplet_margin_loss(model(x[rows]), model(near), model(far))
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
