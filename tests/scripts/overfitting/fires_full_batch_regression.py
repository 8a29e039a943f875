"""A regressor goes on to fit the noise of 60 rows, and only its last weights are kept."""

import torch
from torch import nn


def draw(count):
    x = torch.randn(count, 5)
    return x, x[:, :1] + 0.7 * torch.randn(count, 1)


torch.manual_seed(2)
(x, y), (x_val, y_val) = draw(60), draw(300)
net = nn.Sequential(nn.Linear(5, 48), nn.Tanh(), nn.Linear(48, 48), nn.Tanh(), nn.Linear(48, 1))
opt = torch.optim.Adam(net.parameters(), lr=5e-3)
for epoch in range(300):  # here
    loss = (net(x) - y).square().mean()  # here
    opt.zero_grad()
    loss.backward()
    opt.step()
    if epoch % 10 == 9:
        with torch.no_grad():
            held_out = (net(x_val) - y_val).square().mean().item()  # here
print(f"training loss {loss.item():.3f}, validation loss {held_out:.3f}")
