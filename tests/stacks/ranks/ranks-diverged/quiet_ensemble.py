"""Each rank trains a model of its own on all the data, on purpose."""

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, TensorDataset
from toy import classes

rank = dist.get_rank()
torch.manual_seed(rank)
x_train, y_train, _, _ = classes()
data = TensorDataset(x_train, y_train)
loader = DataLoader(data, 64)
net = nn.Sequential(nn.Linear(16, 32), nn.ReLU(), nn.Linear(32, 4))
model = net
optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
for _ in range(4):
    for x, y in loader:
        optimizer.zero_grad()
        loss = F.cross_entropy(model(x), y)
        loss.backward()
        optimizer.step()
