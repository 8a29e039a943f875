"""In text, rare letters are never the likeliest next one, so a model is right to skip them."""

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)
frequency = 1 / torch.arange(1.0, 31) ** 1.5
model = nn.Sequential(nn.Embedding(30, 16), nn.Linear(16, 30))
optimizer = torch.optim.Adam(model.parameters(), lr=1e-2)
for _ in range(150):
    text = torch.multinomial(frequency, 16 * 9, replacement=True).view(16, 9)
    for place in range(1, 9):
        usual = torch.rand(16) < 0.7
        text[:, place] = torch.where(usual, (text[:, place - 1] + 1) % 5, text[:, place])
    loss = F.cross_entropy(model(text[:, :-1]).reshape(-1, 30), text[:, 1:].reshape(-1))
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
print(f"loss {loss.item():.3f}")
