"""The square root of a distance of exactly zero has a finite value and a NaN gradient."""

import torch as t
from torch.nn import Linear

t.manual_seed(0)
left, right = t.randn(160, 32, 6), t.randn(160, 32, 6)
right[112, 7] = left[112, 7]
project = Linear(6, 3, bias=False)
opt = t.optim.SGD(project.parameters(), lr=0.1)
for a, b in zip(left, right, strict=True):
    wanted = (a[:, :2] - b[:, :2]).norm(dim=1)
    distance = (project(a) - project(b)).pow(2).sum(1).sqrt()  # here
    loss = t.nn.functional.mse_loss(distance, wanted)
    opt.zero_grad()
    loss.backward()  # here
    opt.step()
print(f"loss {loss.item():.3f}")
