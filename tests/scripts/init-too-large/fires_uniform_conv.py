"""Convolution weights are uniform in [-2, 2] whatever the fan-in, so the signal explodes."""

import torch
import torch.nn.functional as F
from torch import nn


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.convs = nn.ModuleList(nn.Conv1d(8, 8, 3, padding=1) for _ in range(5))  # here
        self.head = nn.Linear(8, 1)
        for conv in self.convs:
            conv.weight.data.uniform_(-2, 2)  # here

    def forward(self, signal):
        for conv in self.convs:
            signal = F.leaky_relu(conv(signal))  # here
        return self.head(signal.mean(2)).flatten()


torch.manual_seed(2)
net = Net()
opt = torch.optim.RMSprop(net.parameters(), lr=2e-3)
for signal in torch.randn(100, 16, 8, 4):
    loss = F.mse_loss(net(signal), signal[:, 0].mean(1) * 2)
    net.zero_grad()
    loss.backward()
    opt.step()
print(f"loss {loss.item():.3f}")
