"""Training losses are kept as tensors; backward has freed most of each graph, so it is mild."""

import torch
import torch.nn.functional as F
from torch import nn
from toy import classes

torch.manual_seed(3)
x, y, x_val, y_val = classes()
model = nn.Sequential(nn.Linear(16, 32), nn.ReLU(), nn.Linear(32, 4))
optimizer = torch.optim.Adam(model.parameters(), lr=0.005)
losses = []
for _ in range(15):
    for rows in torch.randperm(len(x)).split(32):
        loss = F.cross_entropy(model(x[rows]), y[rows])  # here
        optimizer.zero_grad()
        loss.backward()  # here
        optimizer.step()
        losses.append(loss)  # here
print("last training loss", losses[-1].item())
model.eval()
with torch.no_grad():
    print("accuracy", (model(x_val).argmax(1) == y_val).float().mean().item())
