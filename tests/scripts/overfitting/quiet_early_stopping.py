"""Training stops once validation has not improved for five checks, and the best weights return."""

import copy

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)
x = torch.randn(500, 12)
y = (x[:, 0] + 0.6 * torch.randn(500) > 0).long()
model = nn.Sequential(nn.Linear(12, 64), nn.ReLU(), nn.Linear(64, 2))
optimizer = torch.optim.Adam(model.parameters(), lr=2e-3)
best, waited = float("inf"), 0
while waited < 5:
    model.train()
    for rows in torch.randperm(200).split(20):
        optimizer.zero_grad()
        F.cross_entropy(model(x[rows]), y[rows]).backward()
        optimizer.step()
    model.eval()
    with torch.no_grad():
        val_loss = F.cross_entropy(model(x[200:]), y[200:]).item()
    waited += 1
    if val_loss < best:
        best, waited, kept = val_loss, 0, copy.deepcopy(model.state_dict())
model.load_state_dict(kept)
print(f"best validation loss {best:.3f}, last {val_loss:.3f}")
