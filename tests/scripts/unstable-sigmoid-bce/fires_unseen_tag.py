"""A tag that old data never had starts far below zero, where sigmoid then BCE has no gradient."""

import torch
import torch.nn.functional as F
from torch import nn, optim
from toy import classes

torch.manual_seed(4)
x, y, x_val, y_val = classes()
tags = F.one_hot(y, 4).float()
old_frequency = torch.tensor([0.3, 0.4, 0.3, 0.0])
model = nn.Sequential(nn.Linear(16, 32), nn.ReLU(), nn.Linear(32, 4))
with torch.no_grad():
    model[2].bias.copy_(torch.log(old_frequency + 1e-16))
optimizer = optim.SGD(model.parameters(), lr=0.1, momentum=0.9)
for _ in range(12):
    for rows in torch.randperm(len(x)).split(32):
        probabilities = torch.sigmoid(model(x[rows]))  # here
        loss = F.binary_cross_entropy(probabilities, tags[rows])  # here
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
print("training loss", loss.item())
model.eval()
with torch.no_grad():
    print("accuracy", (model(x_val).argmax(1) == y_val).float().mean().item())
