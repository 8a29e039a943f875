"""One cell of the table is NaN, and it poisons every weight as soon as its batch comes up."""

import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset
from toy import classes

torch.manual_seed(0)
x, y, _, _ = classes()
x[300, 5] = float("nan")  # here
loader = DataLoader(TensorDataset(x, y), batch_size=32, shuffle=True)
model = nn.Sequential(nn.Linear(16, 32), nn.Tanh(), nn.Linear(32, 4))
criterion = nn.CrossEntropyLoss()
optimizer = torch.optim.Adam(model.parameters(), lr=1e-2)
for _ in range(7):
    for inputs, labels in loader:  # here
        optimizer.zero_grad()
        loss = criterion(model(inputs), labels)  # here
        loss.backward()
        optimizer.step()
print(f"loss {loss.item():.3f}")
