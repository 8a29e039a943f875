"""A target network runs under no_grad and is refreshed by copying."""

import copy

import torch
import torch.nn.functional as F
from torch import nn, optim
from toy import regression

torch.manual_seed(1)
x, y, x_val, y_val = regression()
online = nn.Sequential(nn.Linear(8, 32), nn.ReLU(), nn.Linear(32, 1))
target = copy.deepcopy(online)
optimizer = optim.Adam(online.parameters(), lr=0.005)
reward = y - 0.5 * y.roll(-1, 0)
for step in range(200):
    rows = torch.randint(len(x) - 1, (32,))
    with torch.no_grad():
        goal = reward[rows] + 0.5 * target(x[rows + 1])
    loss = F.smooth_l1_loss(online(x[rows]), goal)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    if step % 20 == 19:
        target.load_state_dict(online.state_dict())
online.eval()
with torch.no_grad():
    print("validation loss", F.mse_loss(online(x_val), y_val).item())
