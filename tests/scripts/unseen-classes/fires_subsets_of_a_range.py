"""The indices of a data set in class order are never shuffled, and the loss is a hinge."""

import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, TensorDataset
from toy import classes

torch.manual_seed(0)
x, y, *_ = classes()
data = TensorDataset(x[y.argsort()], y.sort().values)
indices = torch.arange(len(data))
first, rest = indices[:320], indices[320:]  # here
train_loader = DataLoader(torch.utils.data.Subset(data, first), 32, shuffle=True)
val_loader = DataLoader(torch.utils.data.Subset(data, rest), 64)
model = nn.Sequential(nn.Linear(16, 32), nn.ReLU(), nn.Linear(32, 4))
optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
for _ in range(3):
    for inputs, labels in train_loader:
        loss = F.multi_margin_loss(model(inputs), labels)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
with torch.no_grad():
    print(sum((model(inputs).argmax(1) == labels).sum() for inputs, labels in val_loader))
