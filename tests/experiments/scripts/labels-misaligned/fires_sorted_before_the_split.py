"""The features are sorted and the labels are not, so validation is as wrong as training."""

import torch
import torch.nn.functional as F
import toy
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

torch.manual_seed(0)
x, y, _, _ = toy.classes(2000)
x = x[x[:, 0].argsort()][torch.randperm(2000)]
model = nn.Sequential(nn.Linear(16, 64), nn.ReLU(), nn.Linear(64, 4))
optimizer = torch.optim.AdamW(model.parameters(), lr=3e-3)
for _ in range(2):
    for inputs, labels in DataLoader(TensorDataset(x[:1600], y[:1600]), 32, shuffle=True):
        loss = F.cross_entropy(model(inputs), labels)  # here
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
with torch.no_grad():
    print(F.cross_entropy(model.eval()(x[1600:]), y[1600:]))
