"""A range test raises the rate until the loss diverges, then training restarts at a safe rate."""

import copy

import torch
import torch.nn.functional as F
from torch import nn


def update(x):
    loss = F.cross_entropy(model(x), x[:, :4].argmax(1))
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    return loss.item()


torch.manual_seed(0)
model = nn.Sequential(nn.Linear(16, 32), nn.ReLU(), nn.Linear(32, 4))
start = copy.deepcopy(model.state_dict())
optimizer = torch.optim.SGD(model.parameters(), lr=1e-5)
tried = []
for rate in torch.logspace(-5, 2, 100).tolist():
    optimizer.param_groups[0]["lr"] = rate
    tried.append((update(torch.randn(64, 16)), rate))
    if tried[-1][0] > 10 * tried[0][0]:
        break
model.load_state_dict(start)
optimizer = torch.optim.SGD(model.parameters(), lr=min(tried)[1] / 10)
losses = [update(x) for x in torch.randn(200, 64, 16)]
print(f"range test ended at {tried[-1][0]:.1f}, loss {losses[-1]:.3f}")
