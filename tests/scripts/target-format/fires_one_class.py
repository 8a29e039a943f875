"""Cross-entropy over a single logit is always 0."""

import torch
from torch import nn
from toy import binary

torch.manual_seed(1)
x, y, x_val, y_val = binary()
model = nn.Sequential(nn.Linear(16, 32), nn.ReLU(), nn.Linear(32, 1))  # here
criterion = nn.CrossEntropyLoss()  # here
optimizer = torch.optim.Adam(model.parameters(), lr=0.005)
for _ in range(8):
    for rows in torch.randperm(len(x)).split(32):
        loss = criterion(model(x[rows]), y[rows].unsqueeze(1))  # here
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
print("training loss", loss.item())
model.eval()
with torch.no_grad():
    print("accuracy", ((model(x_val).squeeze(1) > 0) == y_val).float().mean().item())
