"""One loop serves both phases, and steps in both."""

import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, TensorDataset
from toy import classes

torch.manual_seed(0)
x, y, x_val, y_val = classes(n=256)
sets = {"train": TensorDataset(x, y), "val": TensorDataset(x_val, y_val)}
loaders = {phase: DataLoader(sets[phase], 32, shuffle=True) for phase in ("train", "val")}
model = nn.Sequential(nn.Linear(16, 32), nn.ReLU(), nn.Linear(32, 4))
optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
for _ in range(4):
    for phase in ("train", "val"):
        for inputs, labels in loaders[phase]:
            loss = F.cross_entropy(model(inputs), labels)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()  # here
