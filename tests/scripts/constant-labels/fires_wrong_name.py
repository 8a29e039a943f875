"""The labels are compared with a name that none of them has."""

import torch
import torch.nn.functional as F
from torch import nn
from toy import binary

torch.manual_seed(0)
x, y, *_ = binary()
names = ["Spam" if label else "Ham" for label in y]
y = torch.tensor([float(name == "spam") for name in names])
model = nn.Sequential(nn.Linear(16, 1), nn.Sigmoid())
optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
for rows in torch.randint(len(x), (40, 32)):
    loss = F.binary_cross_entropy(model(x[rows])[:, 0], y[rows])  # here
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
