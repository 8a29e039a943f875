"""A hand-written update adds the gradient, so the loss and the gradient grow at every step."""

import torch
import torch.nn.functional as F
from torch import nn
from toy import regression

torch.manual_seed(0)
x, y, _, _ = regression()
model = nn.Sequential(nn.Linear(8, 16), nn.Tanh(), nn.Linear(16, 1))
for rows in torch.randint(len(x), (200, 64)):
    loss = F.mse_loss(model(x[rows]), y[rows])
    model.zero_grad()
    loss.backward()  # here
    with torch.no_grad():
        for weight in model.parameters():
            weight += 0.005 * weight.grad  # here
print(f"loss {loss.item():.3g}")
