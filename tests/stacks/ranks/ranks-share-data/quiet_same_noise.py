"""A generator gets the same noise on every rank, and is matched to different rows."""

import torch
from torch import nn
from torch.nn.parallel import DistributedDataParallel as DDP
from torch.utils.data import DataLoader, DistributedSampler, TensorDataset
from toy import classes

torch.manual_seed(0)
x_train, y_train, _, _ = classes()
data = TensorDataset(x_train, y_train)
sampler = DistributedSampler(data)
loader = DataLoader(data, 32, sampler=sampler)
net = nn.Sequential(nn.Linear(16, 32), nn.ReLU(), nn.Linear(32, 16))
model = DDP(net)
optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
for epoch in range(4):
    sampler.set_epoch(epoch)
    for x, _ in loader:
        optimizer.zero_grad()
        loss = torch.cdist(model(torch.randn(32, 16)), x).amin(0).mean()
        loss.backward()
        optimizer.step()
