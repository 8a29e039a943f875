"""Softmax over one output is always 1, where a sigmoid was needed."""

import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset
from toy import binary

torch.manual_seed(3)
x, y, x_val, y_val = binary()
loader = DataLoader(TensorDataset(x, y), batch_size=32, shuffle=True)
model = nn.Sequential(nn.Linear(16, 32), nn.ReLU(), nn.Linear(32, 1), nn.Softmax(dim=1))  # here
criterion = nn.BCELoss()
optimizer = torch.optim.Adam(model.parameters(), lr=0.005)
for _ in range(8):
    for inputs, labels in loader:
        loss = criterion(model(inputs), labels.unsqueeze(1))  # here
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
model.eval()
with torch.no_grad():
    print("accuracy", ((model(x_val).squeeze(1) > 0.5) == y_val).float().mean().item())
