"""nll_loss is given probabilities, not their logarithms."""

import torch
from torch import nn
from torch.nn import functional as fn
from toy import images

torch.manual_seed(1)
x, y, x_val, y_val = images()


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.hidden, self.out = nn.Linear(64, 16), nn.Linear(16, 4)

    def forward(self, pixels):
        return fn.softmax(self.out(self.hidden(pixels.flatten(1)).relu()), dim=1)  # here


model = Net()
optimizer = torch.optim.SGD(model.parameters(), lr=0.05, momentum=0.9)
for _ in range(120):
    rows = torch.randint(len(x), (32,))
    loss = fn.nll_loss(model(x[rows]), y[rows])  # here
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
model.eval()
with torch.no_grad():
    print("accuracy", (model(x_val).argmax(1) == y_val).float().mean().item())
