"""Tensor parallel ranks must be given the same batch."""

import torch
import torch.nn.functional as F
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module
from torch.utils.data import DataLoader, TensorDataset
from toy import classes

torch.manual_seed(0)
x_train, y_train, _, _ = classes()
data = TensorDataset(x_train, y_train)
loader = DataLoader(data, 64, shuffle=True)
net = nn.Sequential(nn.Linear(16, 32), nn.ReLU(), nn.Linear(32, 4))
plan = {"0": ColwiseParallel(), "2": RowwiseParallel()}
model = parallelize_module(net, init_device_mesh("cpu", (2,)), plan)
optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
for _ in range(4):
    for x, y in loader:
        optimizer.zero_grad()
        loss = F.cross_entropy(model(x), y)
        loss.backward()
        optimizer.step()
