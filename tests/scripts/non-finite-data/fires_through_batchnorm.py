"""A missing value also ruins BatchNorm's running statistics, which is no fault of its own."""

import torch
import torch.nn.functional as F
import toy
from torch import nn

torch.manual_seed(0)
x, y, x_val, y_val = toy.classes()
x[7, 3] = torch.nan
model = nn.Sequential(nn.Linear(16, 16), nn.BatchNorm1d(16), nn.ReLU(), nn.Linear(16, 4))
optimizer = torch.optim.Adam(model.parameters(), lr=1e-2)
for _ in range(80):
    optimizer.zero_grad()
    F.cross_entropy(model(x), y).backward()  # here
    optimizer.step()
model.eval()
with torch.no_grad():
    print(F.cross_entropy(model(x_val), y_val).item())
