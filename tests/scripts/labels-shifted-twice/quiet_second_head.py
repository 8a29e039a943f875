"""Multi-token prediction: a second head looks one further than the first."""

import text
import torch
import torch.nn.functional as F

torch.manual_seed(0)
model = torch.nn.ModuleList([text.Bigram(), text.Bigram()])
optimizer = torch.optim.Adam(model.parameters(), lr=0.02)
for rows in text.rows().split(16):
    x, y = rows[:, :-1], rows[:, 1:]
    loss = F.cross_entropy(model[0](x).flatten(0, 1), y.flatten())
    loss = loss + F.cross_entropy(model[1](x)[:, :-1].flatten(0, 1), y[:, 1:].flatten())
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
