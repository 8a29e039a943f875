import torch
import torch.nn.functional as F
from torch import nn
from toy import classes

torch.manual_seed(0)
x, y, _, _ = classes()
critic = nn.Sequential(nn.Linear(16, 32), nn.ReLU(), nn.Linear(32, 4))
coder = nn.Sequential(nn.Linear(16, 8), nn.Linear(8, 16))
first = torch.optim.Adam(critic.parameters(), lr=0.01)
for rows in torch.randint(len(x), (100, 32)):
    first.zero_grad()
    F.cross_entropy(critic(x[rows]), y[rows]).backward()
    first.step()
second = torch.optim.Adam(coder.parameters(), lr=0.01)
for rows in torch.randint(len(x), (150, 32)):
    second.zero_grad()
    F.cross_entropy(critic(coder(x[rows])), y[rows]).backward()
    second.step()
