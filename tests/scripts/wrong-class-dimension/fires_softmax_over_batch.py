"""log_softmax normalises across the batch, not across the classes."""

import torch
import torch.nn.functional as F
from torch import nn
from toy import classes

torch.manual_seed(2)
x, y, x_val, y_val = classes()


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.hidden, self.out = nn.Linear(16, 32), nn.Linear(32, 4)

    def forward(self, inputs):
        return F.log_softmax(self.out(self.hidden(inputs).relu()), dim=0)  # here


model = Net()
optimizer = torch.optim.Adam(model.parameters(), lr=0.005)
for _ in range(120):
    rows = torch.randint(len(x), (32,))
    loss = F.nll_loss(model(x[rows]), y[rows])  # here
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
model.eval()
with torch.no_grad():
    print("accuracy", (model(x_val).argmax(1) == y_val).float().mean().item())
