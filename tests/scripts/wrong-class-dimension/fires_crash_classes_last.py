"""Logits of (batch, time, classes) go to cross_entropy without a transpose, and it raises."""

import torch
import torch.nn.functional as F
from torch import nn, optim
from toy import sequences

torch.manual_seed(0)
x, y, x_val, y_val = sequences()
tags = x.argmax(2)
rnn, head = nn.GRU(4, 16, batch_first=True), nn.Linear(16, 4)
optimizer = optim.Adam([*rnn.parameters(), *head.parameters()], lr=0.01)
for _ in range(80):
    rows = torch.randint(len(x), (32,))
    logits = head(rnn(x[rows])[0])  # here
    loss = F.cross_entropy(logits, tags[rows])  # here
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
print("training loss", loss.item())
