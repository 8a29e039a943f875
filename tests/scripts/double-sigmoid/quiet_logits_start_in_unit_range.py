"""The first logits all lie in (0, 1) because of the bias, with no sigmoid."""

import torch
import torch.nn.functional as F
from torch import nn, optim
from toy import binary

torch.manual_seed(1)
x, y, x_val, y_val = binary()
model = nn.Sequential(nn.Linear(16, 32), nn.ReLU(), nn.Linear(32, 1))
nn.init.normal_(model[2].weight, std=0.02)
nn.init.constant_(model[2].bias, 0.5)
optimizer = optim.Adam(model.parameters(), lr=0.003)
for _ in range(200):
    rows = torch.randint(len(x), (32,))
    loss = F.binary_cross_entropy_with_logits(model(x[rows]).squeeze(1), y[rows])
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
model.eval()
with torch.no_grad():
    print("accuracy", ((model(x_val).squeeze(1) > 0) == y_val).float().mean().item())
