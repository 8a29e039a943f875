"""Two optimizers each have a schedule, and only one of them is stepped."""

import torch
import torch.nn.functional as F
from torch import nn, optim
from torch.optim.lr_scheduler import CosineAnnealingLR
from toy import regression

torch.manual_seed(2)
x, y, x_val, y_val = regression()
body, head = nn.Sequential(nn.Linear(8, 32), nn.ReLU()), nn.Linear(32, 1)
body_opt = optim.Adam(body.parameters(), lr=0.01)
head_opt = optim.Adam(head.parameters(), lr=0.01)
body_schedule = CosineAnnealingLR(body_opt, T_max=120)
head_schedule = CosineAnnealingLR(head_opt, T_max=120)  # here
model = nn.Sequential(body, head)
for _ in range(120):
    rows = torch.randint(len(x), (32,))
    model.zero_grad()
    (model(x[rows]) - y[rows]).square().mean().backward()
    body_opt.step()
    head_opt.step()  # here
    body_schedule.step()  # here
model.eval()
with torch.no_grad():
    print("validation loss", F.mse_loss(model(x_val), y_val).item())
