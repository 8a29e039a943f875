"""The whole checkpoint is passed to a non-strict load, not its model entry."""

import tempfile
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import nn
from toy import regression

torch.manual_seed(2)
x, y, x_val, y_val = regression()


def build():
    return nn.Sequential(nn.Linear(8, 32), nn.ReLU(), nn.Linear(32, 1))


model = build()
optimizer = torch.optim.SGD(model.parameters(), lr=0.05, momentum=0.9)
for _ in range(8):
    for rows in torch.randperm(len(x)).split(32):
        loss = F.mse_loss(model(x[rows]), y[rows])
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
with tempfile.TemporaryDirectory() as folder:
    torch.save({"epoch": 8, "model": model.state_dict()}, Path(folder) / "last.pt")
    restored = build()
    restored.load_state_dict(torch.load(Path(folder) / "last.pt"), strict=False)  # here
restored.eval()
with torch.no_grad():
    print("validation loss", F.mse_loss(restored(x_val), y_val).item())
