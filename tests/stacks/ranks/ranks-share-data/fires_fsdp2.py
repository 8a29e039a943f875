"""The model is sharded, and the data is not."""

import torch
import torch.nn.functional as F
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.utils.data import DataLoader, TensorDataset
from toy import classes

torch.manual_seed(0)
x_train, y_train, _, _ = classes()
data = TensorDataset(x_train, y_train)
loader = DataLoader(data, 32)  # here
net = nn.Sequential(nn.Linear(16, 32), nn.ReLU(), nn.Linear(32, 4))
fully_shard(net, mesh=init_device_mesh("cpu", (2,)))
model = net
optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
for _ in range(4):
    for x, y in loader:
        optimizer.zero_grad()
        loss = F.cross_entropy(model(x), y)
        loss.backward()
        optimizer.step()
