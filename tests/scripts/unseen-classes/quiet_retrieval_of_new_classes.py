"""Features are learnt on four classes, and judged by nearest neighbours among two others."""

import torch
import torch.nn.functional as F
from torch import nn
from toy import classes

torch.manual_seed(0)
x, y, x_val, y_val = classes(classes=6)
x, y, x_val, y_val = x[y < 4], y[y < 4], x_val[y_val >= 4], y_val[y_val >= 4]
body, head = nn.Linear(16, 16), nn.Linear(16, 6)
model = nn.Sequential(body, head)
optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
for rows in torch.randint(len(x), (70, 32)):
    loss = F.cross_entropy(model(x[rows]), y[rows])
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
with torch.no_grad():
    features = body(x_val)
    nearest = torch.cdist(features, features).fill_diagonal_(torch.inf).argmin(1)
    print((y_val[nearest] == y_val).float().mean())
