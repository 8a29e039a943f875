"""create_graph keeps a graph only until the penalised loss is backpropagated."""

import torch
import torch.nn.functional as F
from torch import nn
from toy import classes

torch.manual_seed(2)
x, y, x_val, y_val = classes()
model = nn.Sequential(nn.Linear(16, 32), nn.ReLU(), nn.Linear(32, 4))
optimizer = torch.optim.Adam(model.parameters(), lr=0.005)
for _ in range(8):
    for rows in torch.randperm(len(x)).split(32):
        inputs = x[rows].requires_grad_()
        fit = F.cross_entropy(model(inputs), y[rows])
        (slope,) = torch.autograd.grad(fit, inputs, create_graph=True)
        loss = fit + slope.square().sum()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
model.eval()
with torch.no_grad():
    print("accuracy", (model(x_val).argmax(1) == y_val).float().mean().item())
