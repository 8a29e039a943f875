"""The layers built inside forward have no weights."""

import torch
from torch import nn
from toy import classes

torch.manual_seed(3)
x, y, x_val, y_val = classes()


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.hidden, self.out = nn.Linear(16, 32), nn.Linear(32, 4)

    def forward(self, inputs):
        return nn.LogSoftmax(dim=1)(self.out(nn.ReLU()(self.hidden(inputs))))


model = Net()
optimizer = torch.optim.Adam(model.parameters(), lr=0.005)
for _ in range(150):
    rows = torch.randint(len(x), (32,))
    loss = nn.NLLLoss()(model(x[rows]), y[rows])
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
model.eval()
with torch.no_grad():
    print("accuracy", (model(x_val).argmax(1) == y_val).float().mean().item())
