"""The softmax makes the teacher's targets; the student gives logits."""

import torch
import torch.nn.functional as F
from torch import nn
from toy import classes

torch.manual_seed(3)
x, y, x_val, y_val = classes()
centres = torch.stack([x[y == k].mean(0) for k in range(4)])
model = nn.Sequential(nn.Linear(16, 32), nn.ReLU(), nn.Linear(32, 4))
optimizer = torch.optim.Adam(model.parameters(), lr=0.005)
for _ in range(10):
    for rows in torch.randperm(len(x)).split(32):
        soft = F.softmax(-torch.cdist(x[rows], centres).square() / 2, dim=1)
        logits = model(x[rows])
        loss = (F.cross_entropy(logits, soft) + F.cross_entropy(logits, y[rows])) / 2
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
model.eval()
with torch.no_grad():
    print("accuracy", (model(x_val).argmax(1) == y_val).float().mean().item())
