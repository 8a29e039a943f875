"""Ten batches are stepped in fours, so the last two leak into the next epoch's first step."""

import torch
import torch.nn.functional as F
from torch import nn, optim
from torch.utils.data import DataLoader, TensorDataset
from toy import classes

torch.manual_seed(4)
x, y, x_val, y_val = classes(n=320)
loader = DataLoader(TensorDataset(x, y), batch_size=32, shuffle=True)
model = nn.Sequential(nn.Linear(16, 32), nn.ReLU(), nn.Linear(32, 4))
optimizer = optim.Adam(model.parameters(), lr=0.01)
for _ in range(24):
    for i, (inputs, labels) in enumerate(loader):
        loss = F.cross_entropy(model(inputs), labels) / 4
        loss.backward()  # here
        if (i + 1) % 4 == 0:  # here
            optimizer.step()  # here
            optimizer.zero_grad()
model.eval()
with torch.no_grad():
    print("accuracy", (model(x_val).argmax(1) == y_val).float().mean().item())
