"""The optimizer holds master copies, whose values are copied back after each step."""

import torch
import torch.nn.functional as F
from torch import nn, optim
from toy import classes

torch.manual_seed(0)
x, y, x_val, y_val = classes()
model = nn.Sequential(nn.Linear(16, 32), nn.ReLU(), nn.Linear(32, 4))
pairs = [(p, p.detach().double().requires_grad_()) for p in model.parameters()]
optimizer = optim.Adam([master for _, master in pairs], lr=0.005)
for _ in range(150):
    rows = torch.randint(len(x), (32,))
    model.zero_grad()
    F.cross_entropy(model(x[rows]), y[rows]).backward()
    for p, master in pairs:
        master.grad = p.grad.double()
    optimizer.step()
    with torch.no_grad():
        for p, master in pairs:
            p.copy_(master)
model.eval()
with torch.no_grad():
    print("accuracy", (model(x_val).argmax(1) == y_val).float().mean().item())
