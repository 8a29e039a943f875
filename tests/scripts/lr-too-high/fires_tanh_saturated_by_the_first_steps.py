import torch
import torch.nn.functional as F
from torch import nn
from toy import regression

torch.manual_seed(0)
x, y, _, _ = regression()
model = nn.Sequential(nn.Linear(8, 32), nn.Tanh(), nn.Linear(32, 1))
optimizer = torch.optim.Adam(model.parameters(), lr=3.0)  # here
for _ in range(200):
    optimizer.zero_grad()
    F.mse_loss(model(x), y).backward()
    optimizer.step()
