"""Both layers start at zero, so the sixteen sigmoid units act as one and cannot fit a product."""

import torch
from torch import nn


class Regressor(nn.Module):
    def __init__(self):
        super().__init__()
        self.hidden = nn.Linear(2, 16)  # here
        self.out = nn.Linear(16, 1)
        for layer in (self.hidden, self.out):
            layer.weight.data.zero_()  # here
            layer.bias.data.zero_()

    def forward(self, points):
        return self.out(self.hidden(points).sigmoid())


torch.manual_seed(3)
net = Regressor()
opt = torch.optim.Adam(net.parameters(), lr=0.03)
for points in torch.randn(350, 128, 2):
    target = points[:, :1] * points[:, 1:] + points[:, :1]
    loss = ((net(points) - target) ** 2).mean()
    loss.backward()
    opt.step()
    opt.zero_grad()
print(f"loss {loss.item():.3f}")
