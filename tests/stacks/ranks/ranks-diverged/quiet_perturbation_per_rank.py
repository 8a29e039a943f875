"""Each rank learns a perturbation of its own inputs, beside the shared model."""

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
shift = torch.zeros(32, 16, requires_grad=True)
adversary = torch.optim.SGD([shift], lr=0.1, maximize=True)
for epoch in range(4):
    sampler.set_epoch(epoch)
    for x, y in loader:
        optimizer.zero_grad()
        adversary.zero_grad()
        loss = F.cross_entropy(model(x + shift), y)
        loss.backward()
        optimizer.step()
        adversary.step()
