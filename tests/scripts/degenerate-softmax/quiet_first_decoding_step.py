"""Attention over the prefix has one entry at the first step, and more later."""

import torch
import torch.nn.functional as F
from torch import nn, optim
from toy import sequences

torch.manual_seed(2)
x, y, x_val, y_val = sequences(length=4)
targets = x[:, :, :1].cummax(dim=1).values
score, out = nn.Linear(4, 1, bias=False), nn.Linear(4, 1)
optimizer = optim.Adam([*score.parameters(), *out.parameters()], lr=0.03)
for _ in range(100):
    rows = torch.randint(len(x), (32,))
    outputs = []
    for length in range(1, 5):
        prefix = x[rows, :length]
        outputs.append(out((score(prefix).softmax(dim=1) * prefix).sum(dim=1)))
    loss = F.mse_loss(torch.stack(outputs, dim=1), targets[rows])
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
print("training loss", loss.item())
