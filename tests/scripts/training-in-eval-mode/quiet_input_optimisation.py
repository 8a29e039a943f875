"""After training, inputs are optimised through the model in eval mode."""

import torch
import torch.nn.functional as F
from torch import nn, optim
from toy import classes

torch.manual_seed(4)
x, y, x_val, y_val = classes()
model = nn.Sequential(nn.Linear(16, 32), nn.ReLU(), nn.Dropout(0.2), nn.Linear(32, 4))
optimizer = torch.optim.Adam(model.parameters(), lr=0.005)
for _ in range(130):
    rows = torch.randint(len(x), (32,))
    loss = F.cross_entropy(model(x[rows]), y[rows])
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
model.eval()
with torch.no_grad():
    print("accuracy", (model(x_val).argmax(1) == y_val).float().mean().item())
prototypes = torch.randn(4, 16, requires_grad=True)
optimizer = optim.Adam([prototypes], lr=0.05)
for _ in range(60):
    loss = F.cross_entropy(model(prototypes), torch.arange(4))
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
print("prototype loss", loss.item())
