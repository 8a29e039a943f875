"""Adam can take a small loss weight, but with no scaler its float16 gradients round to zero."""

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
    with torch.autocast("cpu", dtype=torch.float16):  # here
        error = F.cross_entropy(model(x[rows]), y[rows])
    loss = 1e-5 * error
    loss.backward()  # here
    optimizer.step()  # here
print(f"loss {error.item():.3f}")
