"""The module gives only the structure; the trained weights are passed in."""

import torch
import torch.nn.functional as F
from torch import nn, optim
from torch.func import functional_call
from toy import regression

torch.manual_seed(3)
x, y, x_val, y_val = regression()
model = nn.Sequential(nn.Linear(8, 32), nn.ReLU(), nn.Linear(32, 1))
weights = {name: p.detach().clone().requires_grad_() for name, p in model.named_parameters()}
optimizer = optim.Adam(weights.values(), lr=0.005)
for _ in range(150):
    rows = torch.randint(len(x), (32,))
    loss = F.mse_loss(functional_call(model, weights, x[rows]), y[rows])
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
model.eval()
with torch.no_grad():
    print("validation loss", F.mse_loss(functional_call(model, weights, x_val), y_val).item())
