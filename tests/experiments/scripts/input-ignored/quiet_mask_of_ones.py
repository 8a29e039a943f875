"""A mask with nothing to hide cannot have an effect."""

import torch
import torch.nn.functional as F
import toy
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

torch.manual_seed(0)


class Pooled(nn.Module):
    def __init__(self):
        super().__init__()
        self.score, self.head = nn.Linear(4, 1), nn.Linear(4, 1)

    def forward(self, x, mask):
        scores = self.score(x)[..., 0]
        scores.masked_fill(mask == 0, -1e9)
        return self.head((scores.softmax(1)[..., None] * x).sum(1))


model = Pooled()
optimizer = torch.optim.Adam(model.parameters(), lr=1e-2)
for x, y in DataLoader(TensorDataset(*toy.sequences()[:2]), 32):
    mask = torch.ones(32, 8)
    optimizer.zero_grad()
    F.mse_loss(model(x, mask=mask), y).backward()
    optimizer.step()
