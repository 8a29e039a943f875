"""The checkpoint's keys have a wrapper's prefix, so the non-strict load matches none."""

import torch
import torch.nn.functional as F
from torch import nn, optim
from toy import classes

torch.manual_seed(3)
x, y, x_val, y_val = classes()


def build():
    return nn.Sequential(nn.Linear(16, 32), nn.ReLU(), nn.Linear(32, 4))


def fit(model, steps):
    optimizer = optim.Adam(model.parameters(), lr=0.01)
    for _ in range(steps):
        rows = torch.randint(len(x), (32,))
        loss = F.cross_entropy(model(x[rows]), y[rows])
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()


wrapper = nn.ModuleDict({"module": build()})
fit(wrapper["module"], 120)
model = build()
model.load_state_dict(wrapper.state_dict(), strict=False)  # here
fit(model, 60)
model.eval()
with torch.no_grad():
    print("accuracy", (model(x_val).argmax(1) == y_val).float().mean().item())
