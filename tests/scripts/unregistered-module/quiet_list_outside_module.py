"""The layers are in a plain list with no parent module, and all reach the optimizer."""

import torch
import torch.nn.functional as F
from torch import nn, optim
from toy import regression

torch.manual_seed(2)
x, y, x_val, y_val = regression()
layers = [nn.Linear(8, 32), nn.Linear(32, 1)]
optimizer = optim.Adam([p for layer in layers for p in layer.parameters()], lr=0.005)


def predict(inputs):
    return layers[1](layers[0](inputs).relu())


for _ in range(10):
    for rows in torch.randperm(len(x)).split(32):
        loss = F.mse_loss(predict(x[rows]), y[rows])
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
for layer in layers:
    layer.eval()
with torch.no_grad():
    print("validation loss", F.mse_loss(predict(x_val), y_val).item())
