"""Two classes look alike and are often taken for each other, under one shared numbering."""

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)
centres = torch.tensor([[2.0, 0.0], [-2.0, 0.0], [0.0, 2.0], [0.1, 2.1]])
y = torch.randint(4, (1200,))
x = centres[y] + 0.6 * torch.randn(1200, 2)
model = nn.Linear(2, 4)
optimizer = torch.optim.Adam(model.parameters(), lr=2e-2)
for _ in range(10):
    model.train()
    for rows in torch.randperm(1024).split(64):
        optimizer.zero_grad()
        F.cross_entropy(model(x[rows]), y[rows]).backward()
        optimizer.step()
    model.eval()
    with torch.no_grad():
        print(f"validation loss {F.cross_entropy(model(x[1024:]), y[1024:]):.3f}")
