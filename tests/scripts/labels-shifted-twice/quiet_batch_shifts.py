"""Only the batch is shifted."""

import text
import torch
import torch.nn.functional as F

torch.manual_seed(0)
model = text.Bigram()
optimizer = torch.optim.Adam(model.parameters(), lr=0.02)
for rows in text.rows().split(16):
    loss = F.cross_entropy(model(rows[:, :-1]).transpose(1, 2), rows[:, 1:])
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
