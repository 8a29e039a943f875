"""One batch arrives in the wrong units, and its unclipped update undoes what was learnt."""

import torch
from torch import nn


def stream(count):
    for index in range(count):
        x = torch.randn(64, 12)
        gain = 2000.0 if index == 220 else 1.0  # here
        yield x * gain, (x[:, :4] + 0.2 * torch.randn(64, 4)).argmax(1)


torch.manual_seed(1)
net = nn.Sequential(nn.Linear(12, 24), nn.LeakyReLU(), nn.Linear(24, 4))
opt = torch.optim.SGD(net.parameters(), lr=0.02, momentum=0.9)
for x, y in stream(320):
    loss = -net(x).log_softmax(1).gather(1, y[:, None]).mean()  # here
    loss.backward()
    opt.step()  # here
    opt.zero_grad()
print(f"loss {loss.item():.3f}")
