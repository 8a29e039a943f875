"""Plain SGD at 1e-4 has barely moved the loss when the run ends."""

import torch
from torch import nn

torch.manual_seed(0)
x = torch.randn(1024, 16)
y = x[:, :4].argmax(1)
model = nn.Sequential(nn.Linear(16, 32), nn.ReLU(), nn.Linear(32, 4))
criterion = nn.CrossEntropyLoss()
optimizer = torch.optim.SGD(model.parameters(), lr=1e-4)  # here
for _ in range(25):
    for rows in torch.randperm(len(x)).split(64):
        optimizer.zero_grad()
        loss = criterion(model(x[rows]), y[rows])
        loss.backward()
        optimizer.step()  # here
print(f"loss {loss.item():.3f}")
