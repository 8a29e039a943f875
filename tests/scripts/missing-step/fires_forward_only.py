"""The training loop clears gradients and logs the loss, with neither backward nor step."""

import torch
import torch.nn.functional as F
from torch import nn
from toy import classes

torch.manual_seed(4)
x, y, x_val, y_val = classes()
model = nn.Sequential(nn.Linear(16, 32), nn.ReLU(), nn.Linear(32, 4))
optimizer = torch.optim.SGD(model.parameters(), lr=0.05, momentum=0.9)  # here
for epoch in range(8):
    model.train()
    total = 0.0
    for rows in torch.randperm(len(x)).split(32):
        optimizer.zero_grad()  # here
        loss = F.cross_entropy(model(x[rows]), y[rows])  # here
        total += loss.item()
    print(epoch, total / 16)
model.eval()
with torch.no_grad():
    print("accuracy", (model(x_val).argmax(1) == y_val).float().mean().item())
