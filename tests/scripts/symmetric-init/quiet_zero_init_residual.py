"""The head and each residual branch end in zeros on purpose; their units soon part."""

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)
branches = [nn.Sequential(nn.Linear(12, 24), nn.ReLU(), nn.Linear(24, 12)) for _ in range(3)]
head = nn.Linear(12, 4)
for last in [head, *(branch[2] for branch in branches)]:
    nn.init.zeros_(last.weight)
    nn.init.zeros_(last.bias)
optimizer = torch.optim.SGD(nn.ModuleList([*branches, head]).parameters(), lr=0.015, momentum=0.9)
for x in torch.randn(150, 64, 12):
    h = x
    for branch in branches:
        h = h + branch(h)
    loss = F.cross_entropy(head(h), x[:, :4].argmax(1))
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
print(f"loss {loss.item():.3f}")
