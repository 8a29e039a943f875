"""The loader keeps rows in their stored order, class by class, so each class erases the last."""

import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset
from toy import classes

torch.manual_seed(0)
x, y, x_val, y_val = classes(n=2048)
order = y.argsort()  # here
loader = DataLoader(TensorDataset(x[order], y[order]), batch_size=32)  # here
model = nn.Sequential(nn.Linear(16, 32), nn.ReLU(), nn.Linear(32, 4))
criterion = nn.CrossEntropyLoss()
optimizer = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)
for _ in range(2):
    for inputs, labels in loader:  # here
        optimizer.zero_grad()
        loss = criterion(model(inputs), labels)  # here
        loss.backward()
        optimizer.step()
model.eval()
with torch.no_grad():
    print(f"validation loss {criterion(model(x_val), y_val):.3f}")
