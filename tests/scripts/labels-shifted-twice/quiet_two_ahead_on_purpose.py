"""A draft head for speculative decoding learns the token after the next."""

import text
import torch
import torch.nn.functional as F

torch.manual_seed(0)
model = text.Bigram()
optimizer = torch.optim.Adam(model.parameters(), lr=0.02)
for rows in text.rows().split(16):
    loss = F.cross_entropy(model(rows)[:, :-2].flatten(0, 1), rows[:, 2:].flatten())
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
