"""The loss weights rare positives by their odds, and the model finds most of them."""

import torch
from torch import nn

torch.manual_seed(0)
y = (torch.rand(6000, 1) < 0.02).float()
x = torch.randn(6000, 6) + 0.9 * y
model = nn.Linear(6, 1)
criterion = nn.BCEWithLogitsLoss(pos_weight=(1 - y.mean()) / y.mean())
optimizer = torch.optim.Adam(model.parameters(), lr=2e-2)
for rows in torch.randint(len(x), (250, 128)):
    loss = criterion(model(x[rows]), y[rows])
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
with torch.no_grad():
    print(f"recall {(model(x)[y == 1] > 0).float().mean():.2f}")
