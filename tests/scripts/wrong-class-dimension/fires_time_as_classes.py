"""Logits of (batch, time, classes) pass because time equals classes; the loss runs over time."""

import torch
from torch import nn
from toy import sequences

torch.manual_seed(0)
x, y, x_val, y_val = sequences(length=6, features=6)
tags, val_tags = x.argmax(2), x_val.argmax(2)
model = nn.Sequential(nn.Linear(6, 32), nn.ReLU(), nn.Linear(32, 6))
criterion = nn.CrossEntropyLoss()
optimizer = torch.optim.Adam(model.parameters(), lr=0.005)
for _ in range(8):
    for rows in torch.randperm(len(x)).split(32):
        logits = model(x[rows])  # here
        loss = criterion(logits, tags[rows])  # here
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
model.eval()
with torch.no_grad():
    print("accuracy", (model(x_val).argmax(2) == val_tags).float().mean().item())
