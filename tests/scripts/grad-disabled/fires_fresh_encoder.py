"""An untrained encoder is given to the optimizer but runs under no_grad."""

import torch
import torch.nn.functional as F
from torch import nn, optim
from toy import classes

torch.manual_seed(3)
x, y, x_val, y_val = classes()


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.encoder = nn.Sequential(nn.Linear(16, 12), nn.ReLU())
        self.head = nn.Linear(12, 4)

    def forward(self, inputs):
        with torch.no_grad():  # here
            features = self.encoder(inputs)  # here
        return self.head(features)


model = Net()
optimizer = optim.Adam(model.parameters(), lr=0.01)
for _ in range(150):
    rows = torch.randint(len(x), (32,))
    loss = F.cross_entropy(model(x[rows]), y[rows])
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
model.eval()
with torch.no_grad():
    print("accuracy", (model(x_val).argmax(1) == y_val).float().mean().item())
