"""The optimizer has used up the parameter generator that clipping is given."""

import torch
import torch.nn.functional as F
from torch import nn, optim
from torch.nn.utils import clip_grad_norm_
from toy import regression

torch.manual_seed(0)
x, y, x_val, y_val = regression()
model = nn.Sequential(nn.Linear(8, 32), nn.ReLU(), nn.Linear(32, 1))
params = model.parameters()  # here
optimizer = optim.SGD(params, lr=0.05)
for _ in range(10):
    for rows in torch.randperm(len(x)).split(32):
        optimizer.zero_grad()
        F.mse_loss(model(x[rows]), y[rows]).backward()
        clip_grad_norm_(params, 0.5)  # here
        optimizer.step()
model.eval()
with torch.no_grad():
    print("validation loss", F.mse_loss(model(x_val), y_val).item())
