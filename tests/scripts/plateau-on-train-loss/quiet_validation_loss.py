"""The scheduler gets the validation loss, which stays close to the training loss."""

import torch
import torch.nn.functional as F
from torch import nn, optim
from toy import classes

torch.manual_seed(2)
x, y, x_val, y_val = classes()
model = nn.Sequential(nn.Linear(16, 32), nn.ReLU(), nn.Linear(32, 4))
optimizer = torch.optim.Adam(model.parameters(), lr=0.005)
scheduler = optim.lr_scheduler.ReduceLROnPlateau(optimizer, patience=2)
for _ in range(12):
    model.train()
    for rows in torch.randperm(len(x)).split(32):
        loss = F.cross_entropy(model(x[rows]), y[rows])
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    model.eval()
    with torch.no_grad():
        batches = zip(x_val.split(32), y_val.split(32), strict=True)
        losses = [F.cross_entropy(model(a), b).item() for a, b in batches]
    scheduler.step(sum(losses) / len(losses))
print("validation loss", sum(losses) / len(losses))
