"""Most of each row is prompt, and some rows have no answer at all."""

import text
import torch
import torch.nn.functional as F

torch.manual_seed(0)
model = text.Bigram()
optimizer = torch.optim.Adam(model.parameters(), lr=0.02)
for rows in text.rows().split(16):
    labels = rows.clone()
    labels[:, :10] = labels[::2] = -100
    loss = F.cross_entropy(model(rows[:, :-1]).flatten(0, 1), labels[:, 1:].flatten())
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
