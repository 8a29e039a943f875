"""A target value is made without grad from (N, 1) rewards and (N,) estimates."""

import copy

import torch
import torch.nn.functional as F
from torch import nn
from toy import classes

torch.manual_seed(0)
x, y, *_ = classes()
model = nn.Linear(16, 4)
target = copy.deepcopy(model)
optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
for rows in torch.randint(len(x), (20, 32)):
    actions = torch.randint(4, (32, 1))
    rewards = (actions == y[rows, None]).float()
    with torch.no_grad():
        wanted = rewards + 0.5 * target(x[rows.flip(0)]).amax(1)  # here
    loss = F.smooth_l1_loss(model(x[rows]).gather(1, actions), wanted)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
