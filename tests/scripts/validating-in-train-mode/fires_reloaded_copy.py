"""The trained weights are loaded into a new model, which starts out in train mode."""

import torch
import torch.nn.functional as F
from torch import nn
from toy import classes


def build():
    return nn.Sequential(nn.Linear(16, 32), nn.ReLU(), nn.Dropout(0.4), nn.Linear(32, 4))


torch.manual_seed(0)
x, y, x_val, y_val = classes()
model = build()
optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
for rows in torch.randint(len(x), (40, 32)):
    optimizer.zero_grad()
    F.cross_entropy(model(x[rows]), y[rows]).backward()
    optimizer.step()
served = build()
served.load_state_dict(model.state_dict())
with torch.no_grad():
    print("accuracy", (served(x_val).argmax(1) == y_val).float().mean().item())  # here
