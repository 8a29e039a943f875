"""The model is built inside the epoch loop, so each epoch starts from nothing."""

import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, TensorDataset
from toy import classes

torch.manual_seed(2)
x, y, x_val, y_val = classes()
loader = DataLoader(TensorDataset(x, y), batch_size=32, shuffle=True)
for epoch in range(10):
    model = nn.Sequential(nn.Linear(16, 32), nn.ReLU(), nn.Linear(32, 4))  # here
    optimizer = torch.optim.Adam(model.parameters(), lr=0.005)  # here
    for inputs, labels in loader:
        loss = F.cross_entropy(model(inputs), labels)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    print("epoch", epoch, "loss", loss.item())
model.eval()
with torch.no_grad():
    print("accuracy", (model(x_val).argmax(1) == y_val).float().mean().item())
