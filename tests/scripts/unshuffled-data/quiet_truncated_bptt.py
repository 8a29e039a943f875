"""A recurrent model must read its text in order, although each chapter has letters of its own."""

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)
chapters = [torch.randperm(4).repeat(12) + 4 * (index % 3) for index in range(16)]
text = torch.cat(chapters).view(4, -1).T
embed, rnn, head = nn.Embedding(12, 8), nn.RNN(8, 24), nn.Linear(24, 12)
optimizer = torch.optim.Adam(nn.ModuleList([embed, rnn, head]).parameters(), lr=1e-2)
for _ in range(5):
    state = torch.zeros(1, 4, 24)
    for start in range(0, len(text) - 8, 8):
        outputs, state = rnn(embed(text[start : start + 8]), state.detach())
        loss = F.cross_entropy(head(outputs).flatten(0, 1), text[start + 1 : start + 9].flatten())
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
print(f"loss {loss.item():.3f}")
