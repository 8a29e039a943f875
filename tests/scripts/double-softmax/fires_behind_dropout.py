"""Softmax is followed by dropout, so the rows that cross_entropy gets no longer sum to 1."""

import torch
import torch.nn.functional as F
from torch import nn
from toy import images

torch.manual_seed(3)
x, y, x_val, y_val = images()


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.hidden, self.out = nn.Linear(64, 16), nn.Linear(16, 4)
        self.drop = nn.Dropout(0.1)

    def forward(self, pixels):
        scores = self.out(self.hidden(pixels.flatten(1)).relu())
        return self.drop(F.softmax(scores, dim=-1))  # here


model = Net()
optimizer = torch.optim.Adam(model.parameters(), lr=0.005)
for _ in range(120):
    rows = torch.randint(len(x), (32,))
    loss = F.cross_entropy(model(x[rows]), y[rows])  # here
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
model.eval()
with torch.no_grad():
    print("accuracy", (model(x_val).argmax(1) == y_val).float().mean().item())
