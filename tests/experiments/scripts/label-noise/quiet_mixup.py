"""Each row is trained against two labels, neither of them its own."""

import torch
import torch.nn.functional as F
import toy
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

torch.manual_seed(0)
model = nn.Sequential(nn.Linear(16, 32), nn.ReLU(), nn.Linear(32, 4))
optimizer = torch.optim.Adam(model.parameters(), lr=1e-2)
for x, y in DataLoader(TensorDataset(*toy.classes(2048)[:2]), 32, shuffle=True):
    share, other = torch.rand(()), torch.randperm(len(x))
    logits = model(share * x + (1 - share) * x[other])
    loss = share * F.cross_entropy(logits, y) + (1 - share) * F.cross_entropy(logits, y[other])
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
