"""A gate is normalised over the batch instead of over the features."""

import torch
import torch.nn.functional as F
import toy
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

torch.manual_seed(0)
model = nn.ModuleDict({"gate": nn.Linear(16, 16), "head": nn.Linear(16, 4)})
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
for x, y in DataLoader(TensorDataset(*toy.classes()[:2]), 24, shuffle=True):
    gate = F.softmax(model["gate"](x), dim=0)  # here
    F.cross_entropy(model["head"](gate * x), y).backward()
    optimizer.step()
    optimizer.zero_grad()
