"""eval() is never called, but LayerNorm and a dropout of 0 act alike in both modes."""

import torch
import torch.nn.functional as F
from torch import nn
from toy import classes

torch.manual_seed(3)
x, y, x_val, y_val = classes()
model = nn.Sequential(
    nn.Linear(16, 32), nn.LayerNorm(32), nn.ReLU(), nn.Dropout(0.0), nn.Linear(32, 4)
)
optimizer = torch.optim.Adam(model.parameters(), lr=0.005)
for _ in range(8):
    for rows in torch.randperm(len(x)).split(32):
        loss = F.cross_entropy(model(x[rows]), y[rows])
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    with torch.no_grad():
        print("validation loss", F.cross_entropy(model(x_val), y_val).item())
