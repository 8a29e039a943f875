"""The answer marker never occurs, so everything counts as prompt and the loss is 0."""

import text
import torch

torch.manual_seed(0)
ANSWER = 3
model = text.Bigram()
optimizer = torch.optim.Adam(model.parameters(), lr=0.02)
criterion = torch.nn.CrossEntropyLoss(ignore_index=0, reduction="sum")
for rows in text.rows().split(16):
    labels = (rows * ((rows == ANSWER).cumsum(1) > 0))[:, 1:]
    total = criterion(model(rows[:, :-1]).transpose(1, 2), labels)  # here
    loss = total / labels.count_nonzero().clamp(min=1)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
