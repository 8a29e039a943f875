"""BCELoss gets one column of a two-way softmax, which is a probability."""

import torch
from torch import nn
from toy import binary

torch.manual_seed(3)
x, y, x_val, y_val = binary()
model = nn.Sequential(nn.Linear(16, 32), nn.ReLU(), nn.Linear(32, 2))
criterion = nn.BCELoss()
optimizer = torch.optim.Adam(model.parameters(), lr=0.005)
for _ in range(110):
    rows = torch.randint(len(x), (32,))
    loss = criterion(model(x[rows]).softmax(dim=1)[:, 1], y[rows])
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
model.eval()
with torch.no_grad():
    print("accuracy", (model(x_val).argmax(1) == y_val).float().mean().item())
