"""Hidden layers sit in a plain list, so only the output layer is trained."""

import torch
import torch.nn.functional as F
from torch import nn, optim
from toy import classes

torch.manual_seed(2)
x, y, x_val, y_val = classes()


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = [nn.Linear(16, 32), nn.Linear(32, 32)]  # here
        self.out = nn.Linear(32, 4)

    def forward(self, hidden):
        for layer in self.layers:
            hidden = F.relu(layer(hidden))  # here
        return self.out(hidden)


model = Net()
optimizer = optim.Adam(model.parameters(), lr=0.01)  # here
for _ in range(150):
    rows = torch.randint(len(x), (32,))
    loss = F.cross_entropy(model(x[rows]), y[rows])
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
model.eval()
with torch.no_grad():
    print("accuracy", (model(x_val).argmax(1) == y_val).float().mean().item())
