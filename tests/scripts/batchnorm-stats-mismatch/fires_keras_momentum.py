"""A momentum of 0.001, meant as Keras's 0.999, leaves the running statistics far behind."""

import torch
import torch.nn.functional as F
from torch import nn, optim
from toy import classes

torch.manual_seed(3)
x, y, x_val, y_val = classes()
x, x_val = x + 2, x_val + 2
norm = nn.BatchNorm1d(32, momentum=0.001)  # here
model = nn.Sequential(nn.Linear(16, 32), norm, nn.ReLU(), nn.Linear(32, 4))  # here
optimizer = optim.Adam(model.parameters(), lr=0.01)
for _ in range(12):
    model.train()
    for rows in torch.randperm(len(x)).split(32):
        loss = F.cross_entropy(model(x[rows]), y[rows])
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    model.eval()
    with torch.no_grad():
        logits = model(x_val)  # here
    print("accuracy", (logits.argmax(1) == y_val).float().mean().item())
