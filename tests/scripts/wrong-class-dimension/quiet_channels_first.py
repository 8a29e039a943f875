"""A convolution gives logits of (batch, classes, time), as the loss wants."""

import torch
import torch.nn.functional as F
from torch import nn, optim
from toy import sequences

torch.manual_seed(2)
x, y, x_val, y_val = sequences()
x, x_val = x.transpose(1, 2), x_val.transpose(1, 2)
y, y_val = x.argmax(1), x_val.argmax(1)
model = nn.Sequential(nn.Conv1d(4, 16, 1), nn.ReLU(), nn.Conv1d(16, 4, 1))
optimizer = optim.Adam(model.parameters(), lr=0.01)
for _ in range(80):
    rows = torch.randint(len(x), (32,))
    loss = F.cross_entropy(model(x[rows]), y[rows])
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
model.eval()
with torch.no_grad():
    print("accuracy", (model(x_val).argmax(1) == y_val).float().mean().item())
