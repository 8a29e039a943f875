"""Square similarity logits are normalised along rows and along columns on purpose."""

import torch
import torch.nn.functional as F
from torch import nn, optim
from toy import regression

torch.manual_seed(0)
x, y, x_val, y_val = regression()
other = x @ torch.linalg.qr(torch.randn(8, 8)).Q + 0.1 * torch.randn_like(x)
left, right = nn.Linear(8, 8), nn.Linear(8, 8)
optimizer = optim.Adam([*left.parameters(), *right.parameters()], lr=0.01)
pairs = torch.arange(32)
for _ in range(8):
    for rows in torch.randperm(len(x)).split(32):
        logits = F.normalize(left(x[rows])) @ F.normalize(right(other[rows])).T / 0.1
        by_column = -logits.log_softmax(dim=0).diagonal().mean()
        loss = (F.cross_entropy(logits, pairs) + by_column) / 2
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
print("training loss", loss.item())
