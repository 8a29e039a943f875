"""The short last group of each epoch is stepped, and divided by its own size."""

import torch
import torch.nn.functional as F
from torch import nn, optim
from torch.utils.data import DataLoader, TensorDataset
from toy import classes

torch.manual_seed(2)
x, y, x_val, y_val = classes(n=320)
loader = DataLoader(TensorDataset(x, y), batch_size=32, shuffle=True)
model = nn.Sequential(nn.Linear(16, 32), nn.ReLU(), nn.Linear(32, 4))
optimizer = optim.SGD(model.parameters(), lr=0.1, momentum=0.9)
for _ in range(20):
    for i, (inputs, labels) in enumerate(loader):
        size = min(4, len(loader) - i // 4 * 4)
        (F.cross_entropy(model(inputs), labels) / size).backward()
        if (i + 1) % 4 == 0 or i + 1 == len(loader):
            optimizer.step()
            optimizer.zero_grad()
model.eval()
with torch.no_grad():
    print("accuracy", (model(x_val).argmax(1) == y_val).float().mean().item())
