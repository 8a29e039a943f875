"""Each batch uses one expert of eight, so most are idle at any step."""

import torch
import torch.nn.functional as F
from torch import nn, optim
from toy import classes

torch.manual_seed(4)
x, y, x_val, y_val = classes()
experts = nn.ModuleList(nn.Linear(32, 4) for _ in range(8))
trunk = nn.Sequential(nn.Linear(16, 32), nn.ReLU())
model = nn.ModuleDict({"trunk": trunk, "experts": experts})
optimizer = optim.Adam(model.parameters(), lr=0.01)
for _ in range(200):
    rows = torch.randint(len(x), (32,))
    expert = experts[torch.randint(8, ()).item()]
    loss = F.cross_entropy(expert(trunk(x[rows])), y[rows])
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
model.eval()
with torch.no_grad():
    votes = sum(expert(trunk(x_val)) for expert in experts)
    print("accuracy", (votes.argmax(1) == y_val).float().mean().item())
