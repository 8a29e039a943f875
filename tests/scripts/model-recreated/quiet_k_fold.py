"""Every fold trains a fresh model with a fresh optimizer."""

import torch
import torch.nn.functional as F
from torch import nn, optim
from toy import classes

torch.manual_seed(3)
x, y, x_val, y_val = classes()
folds = torch.randperm(len(x)).chunk(4)
for k, held_out in enumerate(folds):
    kept = torch.cat(folds[:k] + folds[k + 1 :])
    model = nn.Sequential(nn.Linear(16, 32), nn.ReLU(), nn.Linear(32, 4))
    optimizer = optim.Adam(model.parameters(), lr=0.01)
    for _ in range(5):
        for rows in kept[torch.randperm(len(kept))].split(32):
            loss = F.cross_entropy(model(x[rows]), y[rows])
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
    model.eval()
    with torch.no_grad():
        print("fold", k, (model(x[held_out]).argmax(1) == y[held_out]).float().mean().item())
