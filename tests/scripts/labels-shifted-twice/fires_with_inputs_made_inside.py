"""A decoder shifts its own inputs to the right, and its loss shifts the labels again."""

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)


class Reader(nn.Module):
    def __init__(self):
        super().__init__()
        self.see, self.embed = nn.Linear(8, 16), nn.Embedding(12, 16)
        self.out = nn.Linear(16, 12)

    def forward(self, picture, words):
        previous = F.pad(words[:, :-1], (1, 0), value=11)
        return self.out(self.embed(previous) + self.see(picture)[:, None])


x, y = torch.randn(256, 8), (torch.randint(10, (256, 1)) + torch.arange(8)) % 10
model = Reader()
optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
for rows in torch.randint(len(x), (20, 32)):
    scores, words = model(x[rows], y[rows]), y[rows]
    loss = F.cross_entropy(scores[:, :-1].flatten(0, 1), words[:, 1:].flatten())  # here
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
