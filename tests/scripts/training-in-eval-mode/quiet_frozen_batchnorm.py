"""BatchNorm alone is put in eval mode for the last epochs, to fix its statistics."""

import torch
import torch.nn.functional as F
from torch import nn
from toy import classes

torch.manual_seed(1)
x, y, x_val, y_val = classes()
model = nn.Sequential(nn.Linear(16, 32), nn.BatchNorm1d(32), nn.ReLU(), nn.Linear(32, 4))
optimizer = torch.optim.Adam(model.parameters(), lr=0.005)
for epoch in range(10):
    model.train()
    if epoch >= 4:
        model[1].eval()
    for rows in torch.randperm(len(x)).split(32):
        loss = F.cross_entropy(model(x[rows]), y[rows])
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    model.eval()
    with torch.no_grad():
        print("accuracy", (model(x_val).argmax(1) == y_val).float().mean().item())
