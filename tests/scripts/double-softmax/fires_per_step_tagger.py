"""A tagger's probabilities are reshaped and then given to cross_entropy."""

import torch
import torch.nn.functional as F
from torch import nn
from toy import sequences

torch.manual_seed(1)
x, y, x_val, y_val = sequences()
tags, val_tags = x.argmax(2), x_val.argmax(2)
model = nn.Sequential(nn.Linear(4, 32), nn.ReLU(), nn.Linear(32, 4))
optimizer = torch.optim.Adam(model.parameters(), lr=0.005)
for _ in range(8):
    for rows in torch.randperm(len(x)).split(32):
        probabilities = model(x[rows]).softmax(-1)  # here
        loss = F.cross_entropy(probabilities.view(-1, 4), tags[rows].view(-1))  # here
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
model.eval()
with torch.no_grad():
    print("accuracy", (model(x_val).argmax(2) == val_tags).float().mean().item())
