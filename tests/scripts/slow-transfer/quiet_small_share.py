"""Batches come ready-made from memory, so loading is a small share of each step."""

import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader
from toy import classes

torch.manual_seed(0)
x, y, _, _ = classes(n=2560)
loader = DataLoader(
    list(zip(x.split(128), y.split(128), strict=True)), batch_size=None, shuffle=True
)
model = nn.Sequential(
    nn.Linear(16, 128), nn.ReLU(), nn.Linear(128, 128), nn.ReLU(), nn.Linear(128, 4)
)
optimizer = torch.optim.Adam(model.parameters(), lr=1e-3)
for _ in range(5):
    for inputs, labels in loader:
        loss = F.cross_entropy(model(inputs.to("cpu")), labels.to("cpu"))
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
print(f"loss {loss.item():.3f}")
