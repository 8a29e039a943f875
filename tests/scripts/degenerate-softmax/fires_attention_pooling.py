"""Attention scores of (batch, time, 1) are normalised over the last axis, so all are 1."""

import torch
import torch.nn.functional as F
from torch import nn, optim
from toy import sequences

torch.manual_seed(4)
x, y, x_val, y_val = sequences()
y = x[:, :, 1].gather(1, x[:, :, 0].argmax(1, keepdim=True))
y_val = x_val[:, :, 1].gather(1, x_val[:, :, 0].argmax(1, keepdim=True))


class Pool(nn.Module):
    def __init__(self):
        super().__init__()
        self.score, self.out = nn.Linear(4, 1, bias=False), nn.Linear(4, 1)

    def forward(self, steps):
        weights = torch.softmax(self.score(steps), dim=-1)  # here
        return self.out((weights * steps).sum(dim=1))


model = Pool()
optimizer = optim.Adam(model.parameters(), lr=0.03)
for _ in range(150):
    rows = torch.randint(len(x), (32,))
    loss = F.mse_loss(model(x[rows]), y[rows])
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
model.eval()
with torch.no_grad():
    print("validation loss", F.mse_loss(model(x_val), y_val).item())
