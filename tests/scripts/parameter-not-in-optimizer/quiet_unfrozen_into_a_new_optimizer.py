import torch
import torch.nn.functional as F
from torch import nn
from toy import classes

torch.manual_seed(0)
x, y, _, _ = classes()
model = nn.Sequential(nn.Linear(16, 32), nn.ReLU(), nn.Linear(32, 4))
model[0].requires_grad_(False)
optimizer = torch.optim.Adam(model[2].parameters(), lr=0.01)
for step, rows in enumerate(torch.randint(len(x), (300, 32))):
    if step == 100:
        model.requires_grad_(True)
        optimizer = torch.optim.Adam(model.parameters(), lr=0.003)
    optimizer.zero_grad()
    F.cross_entropy(model(x[rows]), y[rows]).backward()
    optimizer.step()
