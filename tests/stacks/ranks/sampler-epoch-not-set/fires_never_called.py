"""set_epoch is never called."""

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import nn
from torch.nn.parallel import DistributedDataParallel as DDP
from torch.utils.data import DataLoader, DistributedSampler, TensorDataset
from toy import classes

rank = dist.get_rank()
torch.manual_seed(rank)
x_train, y_train, _, _ = classes()
data = TensorDataset(x_train, y_train)
sampler = DistributedSampler(data)
loader = DataLoader(data, 32, sampler=sampler)
net = nn.Sequential(nn.Linear(16, 32), nn.ReLU(), nn.Linear(32, 4))
model = DDP(net)
optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
for _ in range(4):
    for x, y in loader:  # here
        optimizer.zero_grad()
        loss = F.cross_entropy(model(x), y)
        loss.backward()
        optimizer.step()
