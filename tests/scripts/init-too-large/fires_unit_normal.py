"""Weights drawn from a unit normal multiply the signal by four in each of seven ReLU layers."""

import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, TensorDataset


def initialise(module):
    if isinstance(module, nn.Linear):
        nn.init.normal_(module.weight)  # here


torch.manual_seed(0)
x = torch.randn(1024, 32)
loader = DataLoader(TensorDataset(x, x[:, :3].argmax(1)), batch_size=32, shuffle=True)
blocks = [nn.Sequential(nn.Linear(32, 32), nn.ReLU()) for _ in range(6)]  # here
model = nn.Sequential(*blocks, nn.Linear(32, 3))
model.apply(initialise)  # here
optimizer = torch.optim.Adam(model.parameters(), lr=1e-3)
for _ in range(4):
    for inputs, labels in loader:
        optimizer.zero_grad()
        loss = F.cross_entropy(model(inputs), labels)
        loss.backward()
        optimizer.step()
print(f"loss {loss.item():.3f}")
