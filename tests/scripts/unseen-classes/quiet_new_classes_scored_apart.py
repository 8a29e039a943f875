"""The known classes are scored, and then those that were kept back on purpose."""

import torch
import torch.nn.functional as F
from torch import nn
from toy import classes

torch.manual_seed(0)
x, y, x_val, y_val = classes()
x, y, known = x[y < 3], y[y < 3], y_val < 3
model = nn.Sequential(nn.Linear(16, 32), nn.ReLU(), nn.Linear(32, 4))
optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
for rows in torch.randint(len(x), (70, 32)):
    loss = F.cross_entropy(model(x[rows]), y[rows])
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
with torch.no_grad():
    print((model(x_val[known]).argmax(1) == y_val[known]).float().mean())
    print((model(x_val[~known]).argmax(1) == y_val[~known]).float().mean())
