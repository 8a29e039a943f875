"""The attack backpropagates in eval mode; the step's gradients come from train mode."""

import torch
import torch.nn.functional as F
from torch import nn
from toy import classes

torch.manual_seed(2)
x, y, x_val, y_val = classes()
model = nn.Sequential(nn.Linear(16, 32), nn.ReLU(), nn.Dropout(0.2), nn.Linear(32, 4))
optimizer = torch.optim.Adam(model.parameters(), lr=0.005)
for _ in range(8):
    for rows in torch.randperm(len(x)).split(32):
        model.eval()
        clean = x[rows].requires_grad_()
        F.cross_entropy(model(clean), y[rows]).backward()
        model.train()
        loss = F.cross_entropy(model(clean.detach() + 0.05 * clean.grad.sign()), y[rows])
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
model.eval()
with torch.no_grad():
    print("accuracy", (model(x_val).argmax(1) == y_val).float().mean().item())
