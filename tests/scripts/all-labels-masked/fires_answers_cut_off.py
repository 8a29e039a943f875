"""The length limit cuts off the answers of long prompts, whose loss is then NaN."""

import text
import torch
import torch.nn.functional as F

torch.manual_seed(0)
model = text.Bigram()
optimizer = torch.optim.Adam(model.parameters(), lr=0.02)
for index, rows in enumerate(text.rows().split(8)):
    labels = rows.clone()
    labels[:, : 10 if index % 5 == 4 else 4] = -100
    rows, labels = rows[:, :9], labels[:, :9]
    loss = F.cross_entropy(model(rows[:, :-1]).flatten(0, 1), labels[:, 1:].flatten())  # here
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
