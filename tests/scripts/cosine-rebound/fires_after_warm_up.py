"""The cosine part of a SequentialLR ends long before training does."""

import torch
import torch.nn.functional as F
from torch import nn, optim
from torch.optim import lr_scheduler as schedules
from toy import classes

torch.manual_seed(4)
x, y, x_val, y_val = classes()
model = nn.Sequential(nn.Linear(16, 32), nn.ReLU(), nn.Linear(32, 4))
optimizer = optim.Adam(model.parameters(), lr=0.01)
warm_up = schedules.LinearLR(optimizer, start_factor=0.1, total_iters=20)
cosine = schedules.CosineAnnealingLR(optimizer, T_max=100)  # here
scheduler = schedules.SequentialLR(optimizer, [warm_up, cosine], milestones=[20])  # here
for _ in range(200):
    rows = torch.randint(len(x), (32,))
    loss = F.cross_entropy(model(x[rows]), y[rows])
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    scheduler.step()  # here
print("rate", scheduler.get_last_lr()[0])
model.eval()
with torch.no_grad():
    print("accuracy", (model(x_val).argmax(1) == y_val).float().mean().item())
