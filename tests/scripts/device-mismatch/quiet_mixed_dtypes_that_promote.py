"""A float32 body feeds a float64 head through a cast, and float32 targets are promoted."""

import torch
from torch import nn
from toy import regression

torch.manual_seed(0)
x, y, _, _ = regression()
body, head = nn.Sequential(nn.Linear(8, 32), nn.ReLU()), nn.Linear(32, 1).double()
optimizer = torch.optim.Adam([*body.parameters(), *head.parameters()], lr=1e-2)
for rows in torch.randint(len(x), (120, 32)):
    loss = (head(body(x[rows]).double()) - y[rows]).square().mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
print(f"loss {loss.item():.3f}")
