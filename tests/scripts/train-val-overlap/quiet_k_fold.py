"""Each fold is held out from its own fresh model, though the other models train on it."""

import torch
import torch.nn.functional as F
from torch import nn
from toy import classes

torch.manual_seed(0)
x, y, _, _ = classes(n=480)
scores = []
for fold in range(3):
    held = torch.arange(len(x)) % 3 == fold
    x_train, y_train = x[~held], y[~held]
    model = nn.Sequential(nn.Linear(16, 32), nn.ReLU(), nn.Linear(32, 4))
    optimizer = torch.optim.Adam(model.parameters(), lr=5e-3)
    for _ in range(7):
        for rows in torch.randperm(len(x_train)).split(32):
            optimizer.zero_grad()
            F.cross_entropy(model(x_train[rows]), y_train[rows]).backward()
            optimizer.step()
    model.eval()
    with torch.no_grad():
        scores.append(F.cross_entropy(model(x[held]), y[held]).item())
print(f"validation loss {sum(scores) / 3:.3f}")
