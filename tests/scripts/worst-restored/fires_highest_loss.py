"""The epoch with the highest loss is taken for the best."""

import copy

import torch
import torch.nn.functional as F
from torch import nn
from toy import classes

torch.manual_seed(0)
x, y, x_val, y_val = classes()
model = nn.Sequential(nn.Linear(16, 32), nn.ReLU(), nn.Linear(32, 4))
optimizer = torch.optim.Adam(model.parameters(), lr=0.003)
history = []
for _ in range(6):
    for rows in torch.randint(len(x), (20, 32)):
        optimizer.zero_grad()
        F.cross_entropy(model(x[rows]), y[rows]).backward()
        optimizer.step()
    with torch.no_grad():
        loss = F.cross_entropy(model(x_val), y_val).item()
    history.append((loss, copy.deepcopy(model.state_dict())))
model.load_state_dict(max(history, key=lambda entry: entry[0])[1])  # here
with torch.no_grad():
    print(F.cross_entropy(model(x_val), y_val).item())
