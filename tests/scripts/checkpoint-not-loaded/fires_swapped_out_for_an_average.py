"""The live weights are put aside without a copy, while the averaged ones are evaluated."""

import torch
import torch.nn.functional as F
from torch import nn, optim
from toy import classes

torch.manual_seed(0)
x, y, x_val, y_val = classes()
model = nn.Linear(16, 4)
optimizer = optim.Adam(model.parameters(), lr=0.05)
average = {name: value.clone() for name, value in model.state_dict().items()}
for _ in range(3):
    for rows in torch.randperm(len(x)).split(64):
        optimizer.zero_grad()
        F.cross_entropy(model(x[rows]), y[rows]).backward()
        optimizer.step()
        for name, value in model.state_dict().items():
            average[name].lerp_(value, 0.3)
    live = model.state_dict()  # here
    model.load_state_dict(average)
    with torch.no_grad():
        print("accuracy", (model(x_val).argmax(1) == y_val).float().mean().item())
    model.load_state_dict(live)
