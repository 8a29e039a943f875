"""Two tasks take turns by epoch, each with its own head."""

import torch
import torch.nn.functional as F
from torch import nn
from toy import classes

torch.manual_seed(2)
x, y, x_val, y_val = classes()


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.trunk = nn.Linear(16, 32)
        self.heads = nn.ModuleDict({"class": nn.Linear(32, 4), "parity": nn.Linear(32, 2)})

    def forward(self, inputs, task="class"):
        return self.heads[task](self.trunk(inputs).relu())


model = Net()
optimizer = torch.optim.Adam(model.parameters(), lr=0.005)
for task, labels in [("class", y), ("parity", y % 2)] * 6:
    for rows in torch.randperm(len(x)).split(32):
        loss = F.cross_entropy(model(x[rows], task), labels[rows])
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
model.eval()
with torch.no_grad():
    print("accuracy", (model(x_val).argmax(1) == y_val).float().mean().item())
