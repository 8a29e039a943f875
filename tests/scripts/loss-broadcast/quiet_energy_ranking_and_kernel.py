"""Three losses that set all pairs against each other on purpose."""

import torch
import torch.nn.functional as F
from torch import nn
from toy import regression

torch.manual_seed(0)
x, y, *_ = regression()
model = nn.Linear(8, 1)
optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
for step, rows in enumerate(torch.randint(len(x), (30, 32))):
    column, truth = model(x[rows]), y[rows, 0]
    flat = column.squeeze(1)
    if step % 3 == 0:
        loss = (flat[:, None] - truth).abs().mean()
    elif step % 3 == 1:
        loss = (F.softplus(flat - column) * (truth[:, None] > truth)).mean()
    else:
        loss = -torch.exp(-((column - truth) ** 2)).mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
