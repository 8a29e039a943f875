"""Gradients are never cleared, so each step uses the sum of all earlier ones."""

import torch
from torch import nn, optim
from torch.utils.data import DataLoader, TensorDataset
from toy import classes

torch.manual_seed(3)
x, y, x_val, y_val = classes()
loader = DataLoader(TensorDataset(x, y), batch_size=32, shuffle=True)
model = nn.Sequential(nn.Linear(16, 32), nn.ReLU(), nn.Linear(32, 4))
criterion = nn.CrossEntropyLoss()
optimizer = optim.SGD(model.parameters(), lr=0.1)
for _ in range(10):
    for inputs, labels in loader:
        loss = criterion(model(inputs), labels)
        loss.backward()  # here
        optimizer.step()  # here
model.eval()
with torch.no_grad():
    print("accuracy", (model(x_val).argmax(1) == y_val).float().mean().item())
