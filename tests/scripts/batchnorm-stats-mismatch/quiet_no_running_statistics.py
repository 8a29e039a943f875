"""BatchNorm keeps no running statistics, and validation uses one large batch."""

import torch
import torch.nn.functional as F
from torch import nn
from toy import images

torch.manual_seed(4)
x, y, x_val, y_val = images()
norm = nn.BatchNorm2d(4, track_running_stats=False)
model = nn.Sequential(nn.Conv2d(1, 4, 2, stride=2), norm, nn.ReLU(), nn.Flatten(), nn.Linear(64, 4))
optimizer = torch.optim.Adam(model.parameters(), lr=0.005)
for _ in range(6):
    model.train()
    for rows in torch.randperm(len(x)).split(32):
        loss = F.cross_entropy(model(x[rows]), y[rows])
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    model.eval()
    with torch.no_grad():
        print("accuracy", (model(x_val).argmax(1) == y_val).float().mean().item())
