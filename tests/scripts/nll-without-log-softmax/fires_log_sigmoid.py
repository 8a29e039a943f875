"""LogSigmoid stands in for LogSoftmax, so the rows are negative but not normalised."""

import torch
import torch.nn.functional as F
from torch import nn
from toy import classes

torch.manual_seed(4)
x, y, x_val, y_val = classes()
model = nn.Sequential(nn.Linear(16, 32), nn.ReLU(), nn.Linear(32, 4), nn.LogSigmoid())  # here
optimizer = torch.optim.Adam(model.parameters(), lr=0.005)
for _ in range(8):
    for rows in torch.randperm(len(x)).split(32):
        loss = F.nll_loss(model(x[rows]), y[rows])  # here
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
model.eval()
with torch.no_grad():
    print("accuracy", (model(x_val).argmax(1) == y_val).float().mean().item())
