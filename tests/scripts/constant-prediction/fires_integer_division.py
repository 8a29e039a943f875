"""Floor division turns every pixel into zero, so the model can only predict the mean."""

import torch
from torch import nn

torch.manual_seed(1)
net = nn.Sequential(nn.Linear(9, 24), nn.Tanh(), nn.Linear(24, 1))
opt = torch.optim.SGD(net.parameters(), lr=0.02, momentum=0.9)
for _ in range(250):
    pixels = torch.randint(256, (64, 9))
    contrast = (pixels[:, :1] - pixels[:, 8:]) / 100
    inputs = (pixels // 256).float()  # here
    prediction = net(inputs)  # here
    loss = ((prediction - contrast) ** 2).mean()  # here
    loss.backward()
    opt.step()
    opt.zero_grad()
print(f"loss {loss.item():.3f}")
