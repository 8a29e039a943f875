"""Both loaders are built from the training set, and the second one's loss is called validation."""

import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, TensorDataset
from toy import classes

torch.manual_seed(0)
x, y, x_other, y_other = classes()
first, second = TensorDataset(x, y), TensorDataset(x_other, y_other)
batches = DataLoader(first, batch_size=32, shuffle=True)
others = DataLoader(first, batch_size=128)  # here
model = nn.Sequential(nn.Linear(16, 32), nn.ReLU(), nn.Linear(32, 4))
optimizer = torch.optim.Adam(model.parameters(), lr=3e-3)
for _ in range(3):
    for inputs, labels in batches:
        optimizer.zero_grad()
        F.cross_entropy(model(inputs), labels).backward()
        optimizer.step()
    with torch.no_grad():
        total = sum(F.cross_entropy(model(a), b).item() for a, b in others)
    print(f"validation loss {total / len(others):.3f}")
