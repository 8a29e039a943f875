"""The labels run from 1 to 4 while the model has classes 0 to 3."""

import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, TensorDataset
from toy import classes

torch.manual_seed(3)
x, y, x_val, y_val = classes()
y, y_val = y + 1, y_val + 1  # here
loader = DataLoader(TensorDataset(x, y), batch_size=32, shuffle=True)
model = nn.Sequential(nn.Linear(16, 32), nn.ReLU(), nn.Linear(32, 4))  # here
optimizer = torch.optim.Adam(model.parameters(), lr=0.005)
for _ in range(8):
    for inputs, labels in loader:
        loss = F.cross_entropy(model(inputs), labels)  # here
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
model.eval()
with torch.no_grad():
    print("accuracy", (model(x_val).argmax(1) == y_val).float().mean().item())
