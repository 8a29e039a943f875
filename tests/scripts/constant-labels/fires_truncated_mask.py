"""Grey masks are divided by 255 and cast, which leaves only background."""

import torch
import torch.nn.functional as F
from torch import nn
from toy import images

torch.manual_seed(0)
x, *_ = images()
grey_masks = 250 * (x[:, 0] > 0.5)
y = (grey_masks / 255).long()  # here
model = nn.Conv2d(1, 2, 3, padding=1)
optimizer = torch.optim.Adam(model.parameters(), lr=0.05)
for rows in torch.randint(len(x), (40, 32)):
    loss = F.cross_entropy(model(x[rows]), y[rows])
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
