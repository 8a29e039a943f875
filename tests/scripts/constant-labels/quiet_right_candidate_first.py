"""A scorer picks among four candidates, of which the data always holds the right one first."""

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)
x = torch.randn(256, 4, 16)
x[:, 0, 0] += 3
y = torch.zeros(256, dtype=torch.long)
model = nn.Linear(16, 1)
optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
for rows in torch.randint(len(x), (40, 32)):
    loss = F.cross_entropy(model(x[rows]).squeeze(-1), y[rows])
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
