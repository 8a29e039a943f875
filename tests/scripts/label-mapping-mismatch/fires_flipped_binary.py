"""The validation set calls the other class positive, so a good model scores near zero."""

import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset
from toy import binary

torch.manual_seed(1)
x, y, x_val, y_val = binary()
train_loader = DataLoader(TensorDataset(x, y), batch_size=32, shuffle=True)
val_loader = DataLoader(TensorDataset(x_val, 1 - y_val), batch_size=64)  # here
net = nn.Sequential(nn.Linear(16, 24), nn.ReLU(), nn.Linear(24, 1), nn.Flatten(0))
bce = nn.BCEWithLogitsLoss()
opt = torch.optim.SGD(net.parameters(), lr=0.05, momentum=0.9)
for _ in range(8):
    for inputs, labels in train_loader:
        bce(net(inputs), labels).backward()
        opt.step()
        opt.zero_grad()
net.eval()
total = 0.0
with torch.no_grad():
    for inputs, labels in val_loader:  # here
        total += bce(net(inputs), labels).item()  # here
print(f"validation loss {total / len(val_loader):.3f}")
