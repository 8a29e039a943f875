"""Masked pooling divides 0 by 0 in forward when an empty sequence turns up after step 100."""

import torch
import torch.nn.functional as F
from torch import nn


class Pooler(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = nn.Embedding(10, 8)
        self.head = nn.Linear(8, 2)

    def forward(self, tokens):
        mask = (tokens != 0).float().unsqueeze(2)
        pooled = (self.embed(tokens) * mask).sum(1) / mask.sum(1)  # here
        return self.head(pooled)


torch.manual_seed(0)
batches = torch.randint(1, 10, (180, 32, 5))
batches[137, 4] = 0
model = Pooler()
optimizer = torch.optim.Adam(model.parameters(), lr=0.02)
for tokens in batches:
    loss = F.cross_entropy(model(tokens), (tokens.sum(1) > 25).long())
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
print(f"loss {loss.item():.3f}")
