"""Some rows of zeros and ones are so common that an honest split has them on both sides."""

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)
x = torch.randint(2, (900, 64)).float()
x[::14] = x[0].clone()
y = x[:, 0].long()
model = nn.Linear(64, 2)
optimizer = torch.optim.Adam(model.parameters(), lr=0.03)
for _ in range(5):
    for rows in torch.randperm(600).split(30):
        optimizer.zero_grad()
        F.cross_entropy(model(x[rows]), y[rows]).backward()
        optimizer.step()
with torch.no_grad():
    print("validation loss", F.cross_entropy(model(x[600:]), y[600:]).item())
