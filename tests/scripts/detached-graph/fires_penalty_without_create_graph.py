import torch
import torch.nn.functional as F
from torch import nn
from toy import classes

torch.manual_seed(0)
x, y, _, _ = classes()
model = nn.Sequential(nn.Linear(16, 32), nn.Tanh(), nn.Linear(32, 4))
optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
for rows in torch.randint(len(x), (80, 32)):
    near = (x[rows] + 0.1 * torch.randn(32, 16)).requires_grad_()
    (slope,) = torch.autograd.grad(model(near).sum(), near)  # here
    loss = F.cross_entropy(model(x[rows]), y[rows]) + 0.1 * (slope.norm(dim=1) - 1).pow(2).mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
