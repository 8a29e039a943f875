"""Each epoch builds an optimizer and restores its state from a checkpoint."""

import tempfile
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import nn
from toy import regression

torch.manual_seed(4)
x, y, x_val, y_val = regression()
model = nn.Sequential(nn.Linear(8, 32), nn.ReLU(), nn.Linear(32, 1))
with tempfile.TemporaryDirectory() as folder:
    checkpoint = Path(folder) / "optimizer.pt"
    for _ in range(10):
        optimizer = torch.optim.Adam(model.parameters(), lr=0.005)
        if checkpoint.exists():
            optimizer.load_state_dict(torch.load(checkpoint))
        for rows in torch.randperm(len(x)).split(32):
            loss = F.mse_loss(model(x[rows]), y[rows])
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        torch.save(optimizer.state_dict(), checkpoint)
model.eval()
with torch.no_grad():
    print("validation loss", F.mse_loss(model(x_val), y_val).item())
