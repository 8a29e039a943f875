"""Rounding is detached, and a straight-through term carries the gradient past it."""

import torch
import torch.nn.functional as F
from torch import nn
from toy import classes

torch.manual_seed(0)
x, y, x_val, y_val = classes()


class Rounded(nn.Module):
    def forward(self, values):
        return values + ((values * 4).round() / 4 - values).detach()


model = nn.Sequential(nn.Linear(16, 32), nn.ReLU(), Rounded(), nn.Linear(32, 4))
optimizer = torch.optim.Adam(model.parameters(), lr=0.005)
correct = 0
for _ in range(150):
    rows = torch.randint(len(x), (32,))
    logits = model(x[rows])
    correct += (logits.detach().numpy().argmax(1) == y[rows].numpy()).sum()
    loss = F.cross_entropy(logits, y[rows])
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
print("running accuracy", correct / (150 * 32))
model.eval()
with torch.no_grad():
    print("accuracy", (model(x_val).argmax(1) == y_val).float().mean().item())
