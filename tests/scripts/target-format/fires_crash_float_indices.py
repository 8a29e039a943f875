"""Class indices come from a float array and are never cast to long."""

import numpy as np
import torch
from torch import nn
from toy import classes

torch.manual_seed(2)
x, y, x_val, y_val = classes()
table = np.column_stack([x.numpy(), y.numpy()]).astype(np.float32)
features, labels = torch.from_numpy(table[:, :-1]), torch.from_numpy(table[:, -1])  # here
model = nn.Sequential(nn.Linear(16, 32), nn.ReLU(), nn.Linear(32, 4))
criterion = nn.CrossEntropyLoss()
optimizer = torch.optim.Adam(model.parameters(), lr=0.005)
for _ in range(120):
    rows = torch.randint(len(x), (32,))
    loss = criterion(model(features[rows]), labels[rows])  # here
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
model.eval()
with torch.no_grad():
    print("accuracy", (model(x_val).argmax(1) == y_val).float().mean().item())
