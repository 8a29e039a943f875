"""The history holds detached losses, and validation losses made under no_grad."""

import torch
import torch.nn.functional as F
from torch import nn
from toy import classes

torch.manual_seed(4)
x, y, x_val, y_val = classes()
model = nn.Sequential(nn.Linear(16, 32), nn.ReLU(), nn.Linear(32, 4))
optimizer = torch.optim.Adam(model.parameters(), lr=0.005)
history = []
for _ in range(120):
    model.train()
    rows = torch.randint(len(x), (32,))
    loss = F.cross_entropy(model(x[rows]), y[rows])
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    model.eval()
    with torch.no_grad():
        history.append((loss.detach(), F.cross_entropy(model(x_val), y_val)))
print("validation loss", history[-1][1].item())
