import torch
import torch.nn.functional as F
from torch import nn
from toy import classes

torch.manual_seed(0)
x, y, _, _ = classes()
model = nn.Sequential(nn.Linear(16, 32), nn.ReLU(), nn.Linear(32, 4))
model[0].requires_grad_(False)
body, head = (torch.optim.Adam(model[i].parameters(), lr=0.01) for i in (0, 2))
for step, rows in enumerate(torch.randint(len(x), (400, 32))):
    if step == 30:
        model[0].requires_grad_(True)
    model.zero_grad()
    F.cross_entropy(model(x[rows]), y[rows]).backward()
    head.step()
    if 30 <= step < 90:
        body.step()
