"""A sigmoid gates the logit but does not squash it."""

import torch
import torch.nn.functional as F
from torch import nn
from toy import binary

torch.manual_seed(2)
x, y, x_val, y_val = binary()


class Gated(nn.Module):
    def forward(self, pair):
        return pair[:, :1] * torch.sigmoid(pair[:, 1:])


model = nn.Sequential(nn.Linear(16, 32), nn.ReLU(), nn.Linear(32, 2), Gated())
optimizer = torch.optim.Adam(model.parameters(), lr=0.005)
for _ in range(150):
    rows = torch.randint(len(x), (32,))
    loss = F.binary_cross_entropy_with_logits(model(x[rows]).squeeze(1), y[rows])
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
model.eval()
with torch.no_grad():
    print("accuracy", ((model(x_val).squeeze(1) > 0) == y_val).float().mean().item())
