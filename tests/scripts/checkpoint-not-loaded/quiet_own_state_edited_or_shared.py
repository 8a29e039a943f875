import torch
import torch.nn.functional as F
from torch import nn
from toy import classes

torch.manual_seed(0)
x, y, _, _ = classes()
model, target = (nn.Sequential(nn.Linear(16, 32), nn.ReLU(), nn.Linear(32, 4)) for _ in range(2))
optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
live = model.state_dict()
for step, rows in enumerate(torch.randint(len(x), (80, 32))):
    optimizer.zero_grad()
    F.cross_entropy(model(x[rows]), y[rows]).backward()
    optimizer.step()
    if step % 20 == 0:
        target.load_state_dict(live)
        pruned = model.state_dict()
        pruned["0.weight"].clamp_(-1, 1)
        model.load_state_dict(pruned)
model.load_state_dict(live | {"2.bias": torch.zeros(4)})
