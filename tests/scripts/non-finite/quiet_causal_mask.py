"""Attention scores hold -inf above the diagonal, which softmax turns into exact zeros."""

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)
embed, qkv, head = nn.Embedding(8, 16), nn.Linear(16, 48), nn.Linear(16, 8)
optimizer = torch.optim.Adam(nn.ModuleList([embed, qkv, head]).parameters(), lr=1e-2)
future = torch.ones(6, 6, dtype=torch.bool).triu(1)
for _ in range(100):
    text = (torch.randint(8, (16, 1)) + torch.arange(7)) % 8
    h = embed(text[:, :-1])
    q, k, v = qkv(h).chunk(3, dim=2)
    scores = (q @ k.transpose(1, 2) / 4).masked_fill(future, float("-inf"))
    logits = head(h + scores.softmax(2) @ v)
    loss = F.cross_entropy(logits.flatten(0, 1), text[:, 1:].flatten())
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
print(f"loss {loss.item():.3f}")
