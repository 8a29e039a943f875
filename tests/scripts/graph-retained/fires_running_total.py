"""An extra forward pass for a metric is added to a total that keeps every graph."""

import torch
import torch.nn.functional as F
from torch import nn
from toy import regression

torch.manual_seed(3)
x, y, x_val, y_val = regression(n=1024)


class Meter:
    def __init__(self):
        self.total, self.count = 0.0, 0

    def add(self, value):
        self.total = self.total + value  # here
        self.count += 1


model = nn.Sequential(nn.Linear(8, 128), nn.ReLU(), nn.Linear(128, 1))
optimizer = torch.optim.Adam(model.parameters(), lr=0.005)
meter = Meter()
for _ in range(120):
    rows = torch.randint(len(x), (32,))
    loss = F.mse_loss(model(x[rows]), y[rows])
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    meter.add((model(x) - y).abs().mean())  # here
print("mean absolute error over the run", meter.total.item() / meter.count)
model.eval()
with torch.no_grad():
    print("validation loss", F.mse_loss(model(x_val), y_val).item())
