"""Setting `training` on the model leaves its layers as they were."""

import torch
import torch.nn.functional as F
from torch import nn
from toy import classes

torch.manual_seed(0)
x, y, x_val, y_val = classes()
model = nn.Sequential(nn.Linear(16, 32), nn.Dropout(), nn.Linear(32, 16))
optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
for rows in torch.randint(len(x), (20, 32)):
    loss = 1 - F.cosine_similarity(model(x[rows]), x[rows]).mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
model.training = False  # here
with torch.no_grad():
    print(F.cosine_similarity(model(x_val), x_val).mean().item())
