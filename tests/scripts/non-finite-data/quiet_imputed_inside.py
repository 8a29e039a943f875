"""The model takes NaN for a missing value and replaces it by zero and a flag before any layer."""

import torch
import torch.nn.functional as F
from torch import nn
from toy import classes


class Imputing(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(32, 32), nn.ReLU(), nn.Linear(32, 4))

    def forward(self, x):
        return self.layers(torch.cat([x.nan_to_num(0.0), x.isnan().float()], 1))


torch.manual_seed(0)
x, y, _, _ = classes()
x[torch.rand(x.shape) < 0.1] = torch.nan
model = Imputing()
optimizer = torch.optim.Adam(model.parameters(), lr=3e-3)
for rows in torch.randint(len(x), (150, 64)):
    loss = F.cross_entropy(model(x[rows]), y[rows])
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
print(f"loss {loss.item():.3f}")
