"""A multi-label model applies a sigmoid by hand before the fused loss."""

import torch
import torch.nn.functional as F
from torch import nn
from toy import classes

torch.manual_seed(1)
x, y, x_val, y_val = classes()
tags = F.one_hot(y, 4).float()


class Tagger(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(nn.Linear(16, 32), nn.ReLU(), nn.Linear(32, 4))

    def forward(self, inputs):
        return 1 / (1 + torch.exp(-self.body(inputs)))  # here


model = Tagger()
optimizer = torch.optim.Adam(model.parameters(), lr=0.005)
for _ in range(150):
    rows = torch.randint(len(x), (32,))
    loss = F.binary_cross_entropy_with_logits(model(x[rows]), tags[rows])  # here
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
model.eval()
with torch.no_grad():
    print("accuracy", (model(x_val).argmax(1) == y_val).float().mean().item())
