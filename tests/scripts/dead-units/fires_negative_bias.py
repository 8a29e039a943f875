"""A bias of -3 keeps every ReLU of the second layer switched off for every input."""

import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

torch.manual_seed(0)
x = torch.randn(960, 12)
loader = DataLoader(TensorDataset(x, x[:, :3].argmax(1)), batch_size=32, shuffle=True)
first, second, head = nn.Linear(12, 32), nn.Linear(32, 32), nn.Linear(32, 3)  # here
nn.init.constant_(second.bias, -3.0)  # here
model = nn.Sequential(first, nn.ReLU(), second, nn.ReLU(), head)  # here
optimizer = torch.optim.Adam(model.parameters(), lr=3e-3)
for _ in range(5):
    for inputs, labels in loader:
        optimizer.zero_grad()
        loss = F.cross_entropy(model(inputs), labels)
        loss.backward()
        optimizer.step()
print(f"loss {loss.item():.3f}")
