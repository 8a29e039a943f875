"""bfloat16 has the range of float32, so even tiny gradients need no scaler."""

import torch
import torch.nn.functional as F
from torch import nn
from toy import classes

torch.manual_seed(0)
x, y, _, _ = classes()
model = nn.Sequential(nn.Linear(16, 32), nn.ReLU(), nn.Linear(32, 4))
optimizer = torch.optim.Adam(model.parameters(), lr=3e-3)
for rows in torch.randint(len(x), (120, 128)):
    optimizer.zero_grad()
    with torch.autocast("cpu", dtype=torch.bfloat16):
        error = F.cross_entropy(model(x[rows]), y[rows])
    (1e-5 * error).backward()
    optimizer.step()
print(f"loss {error.item():.3f}")
