"""The epoch returns two losses, and the training one is passed to the scheduler."""

import numpy as np
import torch
from torch import nn, optim
from toy import binary

torch.manual_seed(3)
x, y, x_val, y_val = binary()
model = nn.Sequential(nn.Linear(16, 32), nn.ReLU(), nn.Linear(32, 1))
optimizer = torch.optim.SGD(model.parameters(), lr=0.05, momentum=0.9)
scheduler = optim.lr_scheduler.ReduceLROnPlateau(optimizer, "min", 0.5, 2)
criterion = nn.BCEWithLogitsLoss()


def run_epoch():
    model.train()
    losses = []
    for rows in torch.randperm(len(x)).split(32):
        loss = criterion(model(x[rows]).squeeze(1), y[rows])
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    model.eval()
    with torch.no_grad():
        return np.mean(losses), criterion(model(x_val).squeeze(1), y_val).item()


for _ in range(12):
    val_loss, train_loss = run_epoch()  # here
    scheduler.step(val_loss)  # here
    print(train_loss, val_loss)
