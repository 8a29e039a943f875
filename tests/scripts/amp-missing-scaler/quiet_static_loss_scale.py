"""The loss is scaled and the gradients are unscaled by hand, which does a scaler's job."""

import torch
import torch.nn.functional as F
from torch import nn
from toy import classes

SCALE = 1024.0
torch.manual_seed(0)
x, y, _, _ = classes()
model = nn.Sequential(nn.Linear(16, 32), nn.ReLU(), nn.Linear(32, 4))
optimizer = torch.optim.SGD(model.parameters(), lr=0.05, momentum=0.9)
for rows in torch.randint(len(x), (120, 64)):
    optimizer.zero_grad()
    with torch.autocast("cpu", dtype=torch.float16):
        loss = F.cross_entropy(model(x[rows]), y[rows])
    (loss * SCALE).backward()
    for parameter in model.parameters():
        parameter.grad.div_(SCALE)
    optimizer.step()
print(f"loss {loss.item():.3f}")
