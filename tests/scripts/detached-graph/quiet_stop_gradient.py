"""One view is a detached target for the other, and the weights learn through the rest."""

import torch
import torch.nn.functional as F
from torch import nn
from toy import classes

torch.manual_seed(2)
x, y, x_val, y_val = classes()
model = nn.Sequential(nn.Linear(16, 32), nn.ReLU(), nn.Linear(32, 4))
optimizer = torch.optim.Adam(model.parameters(), lr=0.005)
for _ in range(8):
    for rows in torch.randperm(len(x)).split(32):
        anchor = model(x[rows] + 0.1 * torch.randn(32, 16)).detach()
        logits = model(x[rows])
        loss = F.cross_entropy(logits, y[rows]) + 0.1 * F.mse_loss(logits, anchor)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
model.eval()
with torch.no_grad():
    print("accuracy", (model(x_val).argmax(1) == y_val).float().mean().item())
