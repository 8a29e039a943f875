"""Losses pile up over the time steps of a sequence, then share one backward."""

import torch
import torch.nn.functional as F
from torch import nn, optim
from toy import sequences

torch.manual_seed(1)
x, y, x_val, y_val = sequences()
targets = x[:, :, :1].cumsum(1) / 2
cell, head = nn.RNNCell(4, 16), nn.Linear(16, 1)
optimizer = optim.Adam([*cell.parameters(), *head.parameters()], lr=0.01)
for _ in range(70):
    rows = torch.randint(len(x), (32,))
    state, losses = None, []
    for t in range(x.shape[1]):
        state = cell(x[rows, t], state)
        losses.append(F.mse_loss(head(state), targets[rows, t]))
    loss = torch.stack(losses).mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
print("training loss", loss.item())
