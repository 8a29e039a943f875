"""Reading .data between two layers cuts the first one off from the loss."""

import torch
import torch.nn.functional as F
from torch import nn, optim
from toy import classes

torch.manual_seed(4)
x, y, x_val, y_val = classes()


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = nn.Linear(16, 12), nn.Linear(12, 4)

    def forward(self, inputs):
        hidden = torch.relu(self.first(inputs))
        return self.second(hidden.data)  # here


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
