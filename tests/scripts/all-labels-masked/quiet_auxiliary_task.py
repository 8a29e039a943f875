"""Only some batches have tags, and the main loss always has labels."""

import text
import torch
import torch.nn.functional as F

torch.manual_seed(0)
model = text.Bigram()
optimizer = torch.optim.Adam(model.parameters(), lr=0.02)
for index, rows in enumerate(text.rows().split(16)):
    logits = model(rows[:, :-1]).flatten(0, 1)
    tags = rows[:, 1:].flatten() if index % 2 else torch.full((len(logits),), -100)
    loss = F.cross_entropy(logits, rows[:, 1:].flatten())
    loss = loss + 1e-3 * F.cross_entropy(logits, tags, reduction="sum")
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
