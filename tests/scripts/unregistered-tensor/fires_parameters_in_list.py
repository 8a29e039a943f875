"""Per-feature gains and shifts sit in a plain list and are never trained."""

import torch
import torch.nn.functional as F
from torch import nn, optim
from toy import regression

torch.manual_seed(4)
x, y, x_val, y_val = regression()


class Affine(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.terms = [nn.Parameter(torch.ones(width)), nn.Parameter(torch.zeros(width))]  # here

    def forward(self, values):
        return values * self.terms[0] + self.terms[1]  # here


model = nn.Sequential(nn.Linear(8, 32), Affine(32), nn.ReLU(), nn.Linear(32, 1))
optimizer = optim.SGD(model.parameters(), lr=0.05)  # here
for _ in range(10):
    for rows in torch.randperm(len(x)).split(32):
        loss = F.mse_loss(model(x[rows]), y[rows])
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
model.eval()
with torch.no_grad():
    print("validation loss", F.mse_loss(model(x_val), y_val).item())
