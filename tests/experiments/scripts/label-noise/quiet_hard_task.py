"""Labels are drawn from a weak logistic model, so a third of them surprise."""

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)
x = torch.randn(3000, 6)
y = torch.bernoulli(torch.sigmoid(x[:, 0] - 0.5 * x[:, 1])).long()
model = nn.Sequential(nn.Linear(6, 16), nn.ReLU(), nn.Linear(16, 2))
optimizer = torch.optim.Adam(model.parameters(), lr=1e-2)
for rows in torch.randperm(2400).split(32):
    optimizer.zero_grad()
    F.cross_entropy(model(x[rows]), y[rows]).backward()
    optimizer.step()
with torch.no_grad():
    print(F.cross_entropy(model.eval()(x[2400:]), y[2400:]))
