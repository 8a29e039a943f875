"""A few small graphs pile up after the training, in a loop that feeds the model its own output."""

import torch
import torch.nn.functional as F
from torch import nn
from toy import regression

torch.manual_seed(0)
x, *_ = regression()
model = nn.Sequential(nn.Linear(8, 32), nn.ReLU(), nn.Linear(32, 8))
optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
for rows in torch.randint(len(x), (60, 32)):
    optimizer.zero_grad()
    F.mse_loss(model(x[rows]), -x[rows]).backward()
    optimizer.step()
sample = torch.randn(64, 8)
for _ in range(12):
    sample = sample + 0.1 * model(sample)
print(sample.std().item())
