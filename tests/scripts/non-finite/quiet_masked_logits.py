"""The model's own output holds -inf for forbidden classes, and the loss stays finite."""

import torch
import torch.nn.functional as F
from torch import nn


class Chooser(nn.Module):
    def __init__(self):
        super().__init__()
        self.score = nn.Linear(8, 5)

    def forward(self, x, forbidden):
        return self.score(x).masked_fill(forbidden, -torch.inf)


torch.manual_seed(0)
model = Chooser()
optimizer = torch.optim.Adam(model.parameters(), lr=0.03)
for x in torch.randn(150, 64, 8):
    forbidden = F.one_hot(torch.randint(5, (64,)), 5).bool()
    best = x[:, :5].masked_fill(forbidden, -torch.inf).argmax(1)
    loss = F.cross_entropy(model(x, forbidden), best)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
print(f"loss {loss.item():.3f}")
