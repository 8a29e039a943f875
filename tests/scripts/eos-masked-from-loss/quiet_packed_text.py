"""The vocabulary has an end token, which packed text never uses."""

import text
import torch
import torch.nn.functional as F

torch.manual_seed(0)
EOS = 1
model = text.Bigram()
optimizer = torch.optim.Adam(model.parameters(), lr=0.02)
for rows in text.rows().split(16):
    loss = F.cross_entropy(model(rows[:, :-1]).flatten(0, 1), rows[:, 1:].flatten())
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
