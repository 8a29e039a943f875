"""One layer's weights are used without calling it, and the idle layer is frozen."""

import torch
import torch.nn.functional as F
from torch import nn
from toy import regression

torch.manual_seed(2)
x, y, x_val, y_val = regression()


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.hidden, self.out = nn.Linear(8, 32), nn.Linear(32, 1)
        self.decoder = nn.Linear(32, 8).requires_grad_(False)

    def forward(self, inputs):
        return self.out(F.linear(inputs, self.hidden.weight, self.hidden.bias).relu())


model = Net()
optimizer = torch.optim.Adam(model.parameters(), lr=0.005)
for _ in range(150):
    rows = torch.randint(len(x), (32,))
    loss = F.mse_loss(model(x[rows]), y[rows])
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
model.eval()
with torch.no_grad():
    print("validation loss", F.mse_loss(model(x_val), y_val).item())
