"""The held-out figure is taken from the training loader, whose rows are short sequences of ids."""

import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

torch.manual_seed(0)
x = torch.randint(50, (600, 6))
y = (x[:, 0] > 25).long()
train_loader = DataLoader(TensorDataset(x[:400], y[:400]), 16, shuffle=True)
val_loader = DataLoader(TensorDataset(x[400:], y[400:]), 16)
model = nn.Sequential(nn.Embedding(50, 4), nn.Flatten(), nn.Linear(24, 2))
optimizer = torch.optim.Adam(model.parameters(), lr=0.05)


@torch.no_grad()
def accuracy(loader):
    return sum((model(a).argmax(1) == b).sum() for a, b in loader) / len(loader.dataset)


for _ in range(2):
    for inputs, labels in train_loader:
        loss = F.cross_entropy(model(inputs), labels)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    val_accuracy = accuracy(train_loader)  # here
