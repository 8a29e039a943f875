"""A fresh instance is evaluated after loading the trained weights from disk."""

import tempfile
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import nn
from toy import classes

torch.manual_seed(4)
x, y, x_val, y_val = classes()


def build():
    return nn.Sequential(nn.Linear(16, 32), nn.ReLU(), nn.Linear(32, 4))


model = build()
optimizer = torch.optim.SGD(model.parameters(), lr=0.05, momentum=0.9)
for _ in range(8):
    for rows in torch.randperm(len(x)).split(32):
        loss = F.cross_entropy(model(x[rows]), y[rows])
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
with tempfile.TemporaryDirectory() as folder:
    torch.save(model.state_dict(), Path(folder) / "model.pt")
    restored = build()
    restored.load_state_dict(torch.load(Path(folder) / "model.pt"))
restored.eval()
with torch.no_grad():
    print("accuracy", (restored(x_val).argmax(1) == y_val).float().mean().item())
