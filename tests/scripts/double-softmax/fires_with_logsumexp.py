"""A cross-entropy that is written with `logsumexp` is given probabilities."""

import torch
from torch import nn
from toy import classes

torch.manual_seed(0)
x, y, *_ = classes()
model = nn.Sequential(nn.Linear(16, 4), nn.Softmax(1))  # here
optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
for rows in torch.randint(len(x), (20, 32)):
    scores = model(x[rows])
    loss = (scores.logsumexp(1) - scores[torch.arange(32), y[rows]]).mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
