"""Hand-written SGD binds a new tensor to the loop variable and leaves the weights alone."""

import torch
import torch.nn.functional as F
from torch import nn
from toy import regression

torch.manual_seed(3)
x, y, x_val, y_val = regression()
model = nn.Sequential(nn.Linear(8, 32), nn.ReLU(), nn.Linear(32, 1))


def descend(params, lr):
    with torch.no_grad():
        for p in params:
            p = p - lr * p.grad  # here


for _ in range(120):
    rows = torch.randint(len(x), (32,))
    model.zero_grad()
    loss = ((model(x[rows]) - y[rows]) ** 2).mean()
    loss.backward()  # here
    descend(model.parameters(), lr=0.05)  # here
model.eval()
with torch.no_grad():
    print("validation loss", F.mse_loss(model(x_val), y_val).item())
