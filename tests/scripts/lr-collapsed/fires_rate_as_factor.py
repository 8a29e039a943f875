"""After the first epoch the lambda returns a rate where a factor is wanted."""

import torch
import torch.nn.functional as F
from torch import nn, optim
from torch.optim.lr_scheduler import LambdaLR
from toy import classes

torch.manual_seed(3)
x, y, x_val, y_val = classes()
model = nn.Sequential(nn.Linear(16, 32), nn.ReLU(), nn.Linear(32, 4))
optimizer = optim.AdamW(model.parameters(), lr=0.002)


def rate(epoch):
    return 1.0 if epoch == 0 else 0.002 * 0.9**epoch  # here


scheduler = LambdaLR(optimizer, rate)  # here
for _ in range(12):
    for rows in torch.randperm(len(x)).split(32):
        loss = F.cross_entropy(model(x[rows]), y[rows])
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    scheduler.step()  # here
model.eval()
with torch.no_grad():
    print("accuracy", (model(x_val).argmax(1) == y_val).float().mean().item())
