"""The validation was copied from the training loop, with its step."""

import torch
import torch.nn.functional as F
from torch import nn
from toy import classes

torch.manual_seed(0)
x, y, x_val, y_val = classes()
model = nn.Sequential(nn.Linear(16, 32), nn.ReLU(), nn.Linear(32, 4))
optimizer = torch.optim.Adam(model.parameters(), lr=0.01)


def validate():
    loss = F.cross_entropy(model(x_val), y_val)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()  # here
    return loss.item()


for _ in range(5):
    for rows in torch.randint(len(x), (8, 32)):
        loss = F.cross_entropy(model(x[rows]), y[rows])
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    val_loss = validate()
