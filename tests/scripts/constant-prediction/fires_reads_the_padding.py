"""The classifier reads the last position, which is always padding, so every row gets one answer."""

import torch
import torch.nn.functional as F
from torch import nn


class Tagger(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = nn.Embedding(10, 16)
        self.head = nn.Linear(16, 3)

    def forward(self, tokens):
        return self.head(self.embed(tokens)[:, -1])  # here


torch.manual_seed(0)
model = Tagger()
optimizer = torch.optim.Adam(model.parameters(), lr=3e-3)
for words in torch.randint(1, 10, (250, 64, 4)):
    logits = model(F.pad(words, (0, 2)))  # here
    loss = F.cross_entropy(logits, words[:, 0] % 3)  # here
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
print(f"loss {loss.item():.3f}")
