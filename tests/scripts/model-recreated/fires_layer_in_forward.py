"""The output layer is built inside forward, with new random weights on every call."""

import torch
import torch.nn.functional as F
from torch import nn
from toy import images

torch.manual_seed(0)
x, y, x_val, y_val = images()


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = nn.Conv2d(1, 4, 3, stride=2)

    def forward(self, pixels):
        features = F.relu(self.conv(pixels)).flatten(1)
        return nn.Linear(features.shape[1], 4)(features)  # here


model = Net()
optimizer = torch.optim.Adam(model.parameters(), lr=0.005)
for _ in range(100):
    rows = torch.randint(len(x), (32,))
    loss = F.cross_entropy(model(x[rows]), y[rows])
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
model.eval()
with torch.no_grad():
    print("accuracy", (model(x_val).argmax(1) == y_val).float().mean().item())
