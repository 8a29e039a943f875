"""Validation runs with gradients on, and every loss is kept with its graph."""

import torch
import torch.nn.functional as F
from torch import nn
from toy import classes

torch.manual_seed(0)
x, y, x_val, y_val = classes(n=1024)
model = nn.Sequential(nn.Linear(16, 128), nn.ReLU(), nn.Linear(128, 4))
optimizer = torch.optim.Adam(model.parameters(), lr=0.005)
history = []
for _ in range(80):
    model.train()
    rows = torch.randint(len(x), (32,))
    loss = F.cross_entropy(model(x[rows]), y[rows])
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    model.eval()
    val_loss = F.cross_entropy(model(x_val), y_val)  # here
    history.append(val_loss)  # here
print("validation loss", history[-1].item())
