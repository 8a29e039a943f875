import torch
import torch.nn.functional as F
from torch import nn
from toy import classes

torch.manual_seed(0)
x, y, x_val, _ = classes()
model = nn.Sequential(nn.Linear(16, 32), nn.ReLU(), nn.Linear(32, 4))
model[0].requires_grad_(False)
optimizer = torch.optim.Adam(model[2].parameters(), lr=0.01)
for _ in range(12):
    for rows in torch.randperm(len(x)).split(32):
        model.zero_grad()
        F.cross_entropy(model(x[rows]), y[rows]).backward()
        optimizer.step()
    model[0].requires_grad_(True)
    model(x_val[:8]).amax(1).sum().backward()
    model[0].requires_grad_(False)
model.requires_grad_(True)
for row in x_val[:40]:
    model(row[None]).max().backward()
