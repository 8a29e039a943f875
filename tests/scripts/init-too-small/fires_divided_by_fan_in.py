"""Weights are divided by the fan-in, not by its square root, so the signal fades with depth."""

import torch as th

th.manual_seed(1)


class Tower(th.nn.Module):
    def __init__(self):
        super().__init__()
        self.hidden = th.nn.ModuleList(th.nn.Linear(24, 24, bias=False) for _ in range(9))  # here
        self.out = th.nn.Linear(24, 1)
        for layer in self.hidden:
            layer.weight.data.copy_(th.randn(24, 24) / 24)  # here

    def forward(self, h):
        for layer in self.hidden:
            h = th.tanh(layer(h))  # here
        return self.out(h).squeeze(1)


net = Tower()
opt = th.optim.SGD(net.parameters(), lr=0.05)
for batch in th.randn(150, 64, 24):
    error = (net(batch) - (batch[:, 0] - batch[:, 1])).pow(2).mean()
    error.backward()
    opt.step()
    opt.zero_grad()
print(f"loss {error.item():.3f}")
