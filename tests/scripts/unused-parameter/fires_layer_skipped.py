"""forward calls the second layer twice and the third never."""

import torch
import torch.nn.functional as F
from torch import nn
from toy import classes

torch.manual_seed(3)
x, y, x_val, y_val = classes()


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.fc1 = nn.Linear(16, 32)
        self.fc2 = nn.Linear(32, 32)
        self.fc3 = nn.Linear(32, 32)  # here
        self.out = nn.Linear(32, 4)

    def forward(self, inputs):  # here
        hidden = F.relu(self.fc2(F.relu(self.fc1(inputs))))
        return self.out(F.relu(self.fc2(hidden)))  # here


model = Net()
optimizer = torch.optim.Adam(model.parameters(), lr=0.005)
for _ in range(120):
    rows = torch.randint(len(x), (32,))
    loss = F.cross_entropy(model(x[rows]), y[rows])
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
model.eval()
with torch.no_grad():
    print("accuracy", (model(x_val).argmax(1) == y_val).float().mean().item())
