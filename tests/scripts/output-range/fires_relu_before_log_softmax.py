"""The last layer's ReLU comes before `log_softmax`, and switches a class off for good."""

import torch
import torch.nn.functional as F
from torch import nn
from toy import classes

torch.manual_seed(0)
x, y, *_ = classes(classes=10)


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.hidden, self.out = nn.Linear(16, 32), nn.Linear(32, 10)

    def forward(self, x):
        x = F.relu(self.hidden(x))
        x = F.relu(self.out(x))  # here
        return F.log_softmax(x, dim=1)


model = Net()
optimizer = torch.optim.Adam(model.parameters(), lr=0.03)
for rows in torch.randint(len(x), (80, 32)):
    loss = F.nll_loss(model(x[rows]), y[rows])
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
