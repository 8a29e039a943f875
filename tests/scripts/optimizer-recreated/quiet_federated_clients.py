"""Each client loads the shared weights and rightly starts with a fresh optimizer."""

import copy

import torch
import torch.nn.functional as F
from torch import nn, optim
from toy import classes

torch.manual_seed(3)
x, y, x_val, y_val = classes()
model = nn.Sequential(nn.Linear(16, 32), nn.ReLU(), nn.Linear(32, 4))
local = copy.deepcopy(model)
for _ in range(10):
    results = []
    for shard in torch.arange(len(x)).chunk(4):
        local.load_state_dict(model.state_dict())
        optimizer = optim.SGD(local.parameters(), lr=0.2, momentum=0.9)
        for rows in shard[torch.randperm(len(shard))].split(32):
            loss = F.cross_entropy(local(x[rows]), y[rows])
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        results.append(copy.deepcopy(local.state_dict()))
    model.load_state_dict({k: torch.stack([r[k] for r in results]).mean(0) for k in results[0]})
model.eval()
with torch.no_grad():
    print("accuracy", (model(x_val).argmax(1) == y_val).float().mean().item())
