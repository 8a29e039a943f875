"""A router's softmax weights the experts' logits, and has as many columns as there are classes."""

import torch
import torch.nn.functional as F
from torch import nn, optim
from toy import classes

torch.manual_seed(4)
x, y, x_val, y_val = classes()


class Mixture(nn.Module):
    def __init__(self):
        super().__init__()
        self.router, self.experts = nn.Linear(16, 4), nn.Linear(16, 4 * 4)

    def forward(self, inputs):
        weights = self.router(inputs).softmax(dim=1)
        return (weights.unsqueeze(2) * self.experts(inputs).view(-1, 4, 4)).sum(1)


model = Mixture()
optimizer = optim.Adam(model.parameters(), lr=0.01)
for _ in range(150):
    rows = torch.randint(len(x), (32,))
    loss = F.cross_entropy(model(x[rows]), y[rows])
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
model.eval()
with torch.no_grad():
    print("accuracy", (model(x_val).argmax(1) == y_val).float().mean().item())
