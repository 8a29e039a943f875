"""The script waits between epochs, as for an upload, and that wait is not the loader's."""

import time

import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader
from toy import classes

torch.manual_seed(0)
x, y, _, _ = classes(n=1280)
loader = DataLoader(list(zip(x.split(64), y.split(64), strict=True)), batch_size=None, shuffle=True)
model = nn.Sequential(nn.Linear(16, 64), nn.ReLU(), nn.Linear(64, 4))
optimizer = torch.optim.Adam(model.parameters(), lr=3e-3)
for _ in range(5):
    for inputs, labels in loader:
        loss = F.cross_entropy(model(inputs), labels)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    time.sleep(0.08)
print(f"loss {loss.item():.3f}")
