"""Validation switches gradients off and nothing switches them on for the second epoch."""

import torch
import torch.nn.functional as F
from torch import nn
from toy import regression

torch.manual_seed(0)
x, y, x_val, y_val = regression()
model = nn.Sequential(nn.Linear(8, 32), nn.ReLU(), nn.Linear(32, 1))
optimizer = torch.optim.Adam(model.parameters(), lr=0.005)


def validate():
    model.eval()
    torch.set_grad_enabled(False)  # here
    return F.mse_loss(model(x_val), y_val).item()


try:
    for _ in range(8):
        model.train()
        for rows in torch.randperm(len(x)).split(32):
            loss = F.mse_loss(model(x[rows]), y[rows])  # here
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        print("validation loss", validate())
finally:
    torch.set_grad_enabled(True)
