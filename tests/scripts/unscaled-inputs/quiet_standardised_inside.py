"""The model takes raw features and standardises them itself before its first layer."""

import torch
import torch.nn.functional as F
from torch import nn
from toy import classes


class Net(nn.Module):
    def __init__(self, sample):
        super().__init__()
        self.register_buffer("mean", sample.mean(0))
        self.register_buffer("std", sample.std(0))
        self.layers = nn.Sequential(nn.Linear(16, 32), nn.ReLU(), nn.Linear(32, 4))

    def forward(self, raw):
        return self.layers((raw - self.mean) / self.std)


torch.manual_seed(0)
x, y, _, _ = classes()
raw = (x + 3) * torch.logspace(-2, 5, 16)
model = Net(raw)
optimizer = torch.optim.Adam(model.parameters(), lr=3e-3)
for rows in torch.randint(len(raw), (150, 32)):
    loss = F.cross_entropy(model(raw[rows]), y[rows])
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
print(f"loss {loss.item():.3f}")
