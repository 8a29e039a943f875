"""The scores end in an ELU, and only the dropout keeps the training error up."""

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)
y = torch.arange(600) % 3
x = 3 * torch.eye(3, 6)[y] + 0.3 * torch.randn(600, 6)
model = nn.Sequential(nn.Dropout(0.6), nn.Linear(6, 3), nn.ELU())
optimizer = torch.optim.Adam(model.parameters(), lr=0.02)
for rows in torch.randint(400, (120, 32)):
    optimizer.zero_grad()
    F.cross_entropy(model(x[rows]), y[rows]).backward()
    optimizer.step()
model.eval()
with torch.no_grad():
    print("validation loss", F.cross_entropy(model(x[400:]), y[400:]).item())
