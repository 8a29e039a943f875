"""Three quantile outputs are each compared with the row's one target."""

import torch
from torch import nn
from toy import regression

torch.manual_seed(2)
x, y, x_val, y_val = regression()
levels = torch.tensor([0.1, 0.5, 0.9])


def pinball(prediction, target):
    error = target - prediction
    return torch.maximum(levels * error, (levels - 1) * error).mean()


model = nn.Sequential(nn.Linear(8, 32), nn.ReLU(), nn.Linear(32, 3))
optimizer = torch.optim.Adam(model.parameters(), lr=0.005)
for _ in range(10):
    for rows in torch.randperm(len(x)).split(32):
        loss = pinball(model(x[rows]), y[rows])
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
model.eval()
with torch.no_grad():
    print("validation loss", pinball(model(x_val), y_val).item())
