"""Pixels from 0 to 255 reach the convolution undivided and flatten the tanh after it."""

import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, TensorDataset
from toy import images


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = nn.Conv2d(1, 6, 4, stride=2)  # here
        self.head = nn.Linear(54, 4)

    def forward(self, picture):
        return self.head(self.conv(picture).tanh().flatten(1))  # here


torch.manual_seed(0)
x, y, _, _ = images()
pixels = (128 + 40 * x).clamp(0, 255).to(torch.uint8)
net = Net()
opt = torch.optim.SGD(net.parameters(), lr=0.05, momentum=0.9)
for _ in range(8):
    for batch, labels in DataLoader(TensorDataset(pixels, y), batch_size=32, shuffle=True):
        loss = F.cross_entropy(net(batch.float()), labels)  # here
        opt.zero_grad()
        loss.backward()
        opt.step()
print(f"loss {loss.item():.3f}")
