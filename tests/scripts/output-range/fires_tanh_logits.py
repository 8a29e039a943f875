"""tanh squashes the logits into (-1, 1), which puts a floor under the cross-entropy."""

import torch
import torch.nn.functional as F
from torch import nn, optim
from toy import classes

torch.manual_seed(2)
x, y, x_val, y_val = classes(classes=8)
model = nn.Sequential(nn.Linear(16, 32), nn.ReLU(), nn.Linear(32, 8))
optimizer = optim.Adam(model.parameters(), lr=0.01)
for _ in range(12):
    for rows in torch.randperm(len(x)).split(32):
        logits = model(x[rows]).tanh()  # here
        loss = F.cross_entropy(logits, y[rows])  # here
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
print("training loss", loss.item())
model.eval()
with torch.no_grad():
    print("accuracy", (model(x_val).argmax(1) == y_val).float().mean().item())
