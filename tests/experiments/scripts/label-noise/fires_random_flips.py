"""A quarter of all labels are random, and nothing clean is at hand."""

import torch
import toy
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

torch.manual_seed(0)
x, y, _, _ = toy.classes(2048)
y = torch.where(torch.rand(2048) < 0.25, (y + torch.randint(1, 4, y.shape)) % 4, y)
model = nn.Sequential(nn.Linear(16, 32), nn.ReLU(), nn.Linear(32, 4))
optimizer = torch.optim.Adam(model.parameters(), lr=1e-2)
criterion = nn.CrossEntropyLoss()
for inputs, labels in DataLoader(TensorDataset(x, y), 64, shuffle=True):
    optimizer.zero_grad()
    criterion(model(inputs), labels).backward()  # here
    optimizer.step()
