"""Sigmoid then BCELoss is valid while the logits stay moderate."""

import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, TensorDataset
from toy import binary

torch.manual_seed(4)
x, y, x_val, y_val = binary()
loader = DataLoader(TensorDataset(x, y), batch_size=32, shuffle=True)
model = nn.Sequential(nn.Linear(16, 32), nn.ReLU(), nn.Linear(32, 1), nn.Sigmoid())
optimizer = torch.optim.Adam(model.parameters(), lr=0.005)
for _ in range(8):
    for inputs, labels in loader:
        loss = F.binary_cross_entropy(model(inputs), labels.unsqueeze(1))
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
model.eval()
with torch.no_grad():
    print("accuracy", ((model(x_val).squeeze(1) > 0.5) == y_val).float().mean().item())
