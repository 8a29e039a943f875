import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)
net = nn.Sequential(nn.Linear(1, 32), nn.Tanh(), nn.Linear(32, 1))
optimizer = torch.optim.Adam(net.parameters(), lr=0.01)
for _ in range(100):
    t = torch.rand(64, 1, requires_grad=True)
    u = net(t)
    du = torch.autograd.grad(u, t, torch.ones_like(u), create_graph=True)[0]
    ddu = torch.autograd.grad(du, t, torch.ones_like(u), retain_graph=True)[0]  # here
    residual = ddu + 4 * u
    loss = residual.square().mean() + F.mse_loss(net(torch.zeros(1, 1)), torch.ones(1, 1))
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
