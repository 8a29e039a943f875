"""The rate is decayed by building a new SGD each epoch, which loses its momentum."""

import torch
import torch.nn.functional as F
from torch import nn
from torch.optim import SGD
from torch.utils.data import DataLoader, TensorDataset
from toy import classes

torch.manual_seed(2)
x, y, x_val, y_val = classes(n=256)
loader = DataLoader(TensorDataset(x, y), batch_size=32, shuffle=True)
net = nn.Sequential(nn.Linear(16, 32), nn.ReLU(), nn.Linear(32, 4))
for epoch in range(20):
    sgd = SGD(net.parameters(), lr=0.05 * 0.97**epoch, momentum=0.9)  # here
    for inputs, labels in loader:
        sgd.zero_grad()
        F.cross_entropy(net(inputs), labels).backward()
        sgd.step()
net.eval()
with torch.no_grad():
    print("accuracy", (net(x_val).argmax(1) == y_val).float().mean().item())
