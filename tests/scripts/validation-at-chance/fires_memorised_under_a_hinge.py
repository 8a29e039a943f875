"""A wide network learns labels by heart that its inputs do not explain."""

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)
x, y = torch.randn(64, 16), torch.randint(4, (64,))
x_val, y_val = torch.randn(400, 16), torch.randint(4, (400,))
model = nn.Sequential(nn.Linear(16, 128), nn.ReLU(), nn.Linear(128, 4))
optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
for rows in torch.randint(len(x), (80, 32)):
    loss = F.multi_margin_loss(model(x[rows]), y[rows])
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
with torch.no_grad():
    print((model(x_val).argmax(1) == y_val).float().mean())  # here
