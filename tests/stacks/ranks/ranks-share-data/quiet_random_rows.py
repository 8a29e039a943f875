"""Each rank draws its own random batches."""

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import nn
from torch.nn.parallel import DistributedDataParallel as DDP
from toy import classes

rank = dist.get_rank()
torch.manual_seed(rank)
x_train, y_train, _, _ = classes()
net = nn.Sequential(nn.Linear(16, 32), nn.ReLU(), nn.Linear(32, 4))
model = DDP(net)
optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
for _ in range(4):
    for rows in torch.randint(len(x_train), (8, 32)):
        x, y = x_train[rows], y_train[rows]
        optimizer.zero_grad()
        loss = F.cross_entropy(model(x), y)
        loss.backward()
        optimizer.step()
