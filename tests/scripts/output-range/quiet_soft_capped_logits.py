"""tanh caps the logits at 30, which leaves them all the range they need."""

import torch
import torch.nn.functional as F
from torch import nn
from toy import classes

torch.manual_seed(2)
x, y, x_val, y_val = classes()
model = nn.Sequential(nn.Linear(16, 32), nn.ReLU(), nn.Linear(32, 4))
optimizer = torch.optim.Adam(model.parameters(), lr=0.005)
for _ in range(10):
    for rows in torch.randperm(len(x)).split(32):
        loss = F.cross_entropy(30 * torch.tanh(model(x[rows]) / 30), y[rows])
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
model.eval()
with torch.no_grad():
    print("accuracy", (model(x_val).argmax(1) == y_val).float().mean().item())
