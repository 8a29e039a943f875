"""The optimizer is given the head only, so the fresh encoder never changes."""

import torch
import torch.nn.functional as F
from torch import nn, optim
from torch.utils.data import DataLoader, TensorDataset
from toy import classes

torch.manual_seed(0)
x, y, x_val, y_val = classes()
loader = DataLoader(TensorDataset(x, y), batch_size=32, shuffle=True)
encoder = nn.Sequential(nn.Linear(16, 12), nn.ReLU())  # here
head = nn.Linear(12, 4)
model = nn.Sequential(encoder, head)
optimizer = optim.Adam(head.parameters(), lr=0.01)  # here
for _ in range(10):
    for inputs, labels in loader:
        model.zero_grad()
        F.cross_entropy(head(encoder(inputs)), labels).backward()
        optimizer.step()
model.eval()
with torch.no_grad():
    print("accuracy", (model(x_val).argmax(1) == y_val).float().mean().item())
