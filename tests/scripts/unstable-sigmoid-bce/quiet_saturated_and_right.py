"""Most outputs saturate, all on the right side, so no gradient that matters is lost."""

import torch
from torch import nn, optim
from toy import binary

torch.manual_seed(4)
x, y, x_val, y_val = binary()
y, y_val = (x[:, 0] > 0).float(), (x_val[:, 0] > 0).float()
x[:, 0] += y - 0.5
x_val[:, 0] += y_val - 0.5
model = nn.Sequential(nn.Linear(16, 32), nn.ReLU(), nn.Linear(32, 1), nn.Sigmoid())
criterion = nn.BCELoss()
optimizer = optim.Adam(model.parameters(), lr=0.02)
for _ in range(10):
    for rows in torch.randperm(len(x)).split(32):
        probability = model(x[rows]).squeeze(1)
        loss = criterion(probability, y[rows])
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
print("share near 0 or 1", ((probability - 0.5).abs() > 0.499).float().mean().item())
model.eval()
with torch.no_grad():
    print("accuracy", ((model(x_val).squeeze(1) > 0.5) == y_val).float().mean().item())
