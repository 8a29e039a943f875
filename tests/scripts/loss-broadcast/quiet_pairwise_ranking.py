"""A ranking loss broadcasts scores against themselves to compare every pair."""

import torch
import torch.nn.functional as F
from torch import nn
from toy import regression

torch.manual_seed(1)
x, y, x_val, y_val = regression()
model = nn.Sequential(nn.Linear(8, 32), nn.ReLU(), nn.Linear(32, 1))
optimizer = torch.optim.Adam(model.parameters(), lr=0.005)
for _ in range(150):
    rows = torch.randint(len(x), (32,))
    scores, targets = model(x[rows]), y[rows]
    margins = scores - scores.squeeze(1)
    higher = (targets > targets.squeeze(1)).float()
    loss = (F.softplus(-margins) * higher).sum() / higher.sum()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
model.eval()
with torch.no_grad():
    print("correlation", torch.corrcoef(torch.cat([model(x_val), y_val], 1).T)[0, 1].item())
