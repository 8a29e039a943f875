"""Validation loss climbs for long, but the best weights go to a file and are loaded at the end."""

import tempfile
from pathlib import Path

import torch
from torch import nn

torch.manual_seed(0)
x = torch.randn(400, 12)
y = (x[:, 0] + 0.6 * torch.randn(400) > 0).long()
model = nn.Sequential(nn.Linear(12, 64), nn.ReLU(), nn.Linear(64, 2))
criterion, best = nn.CrossEntropyLoss(), float("inf")
optimizer = torch.optim.Adam(model.parameters(), lr=5e-3)
with tempfile.TemporaryDirectory() as folder:
    for _ in range(50):
        model.train()
        for rows in torch.randperm(128).split(32):
            optimizer.zero_grad()
            criterion(model(x[rows]), y[rows]).backward()
            optimizer.step()
        model.eval()
        with torch.no_grad():
            val_loss = criterion(model(x[128:]), y[128:]).item()
        if val_loss < best:
            best = val_loss
            torch.save(model.state_dict(), Path(folder) / "best.pt")
    model.load_state_dict(torch.load(Path(folder) / "best.pt"))
print(f"best validation loss {best:.3f}, last {val_loss:.3f}")
