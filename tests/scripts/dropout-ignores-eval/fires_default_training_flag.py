"""F.dropout is not told the module's mode, so it stays on after eval()."""

import torch
import torch.nn.functional as F
from torch import nn
from toy import classes

torch.manual_seed(1)
x, y, x_val, y_val = classes()


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.hidden, self.out = nn.Linear(16, 32), nn.Linear(32, 4)

    def forward(self, inputs):
        return self.out(F.dropout(F.relu(self.hidden(inputs)), p=0.5))  # here


model = Net()
optimizer = torch.optim.Adam(model.parameters(), lr=0.005)
for _ in range(10):
    model.train()
    for rows in torch.randperm(len(x)).split(32):
        loss = F.cross_entropy(model(x[rows]), y[rows])
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    model.eval()
    with torch.no_grad():
        print("accuracy", (model(x_val).argmax(1) == y_val).float().mean().item())
