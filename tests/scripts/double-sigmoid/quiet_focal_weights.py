"""A focal loss takes the sigmoid for its weights and gives logits to the fused loss."""

import torch
import torch.nn.functional as F
from torch import nn
from toy import binary

torch.manual_seed(0)
x, y, x_val, y_val = binary()
model = nn.Sequential(nn.Linear(16, 32), nn.ReLU(), nn.Linear(32, 1))
optimizer = torch.optim.Adam(model.parameters(), lr=0.005)
for _ in range(10):
    for rows in torch.randperm(len(x)).split(32):
        logits = model(x[rows]).squeeze(1)
        miss = (torch.sigmoid(logits) - y[rows]).abs()
        each = F.binary_cross_entropy_with_logits(logits, y[rows], reduction="none")
        loss = (miss**2 * each).mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
model.eval()
with torch.no_grad():
    print("accuracy", ((model(x_val).squeeze(1) > 0) == y_val).float().mean().item())
