"""A final sigmoid is fitted, by a hand-written loss, to targets far outside (0, 1)."""

import torch
import torch.nn.functional as F
from torch import nn
from toy import regression

torch.manual_seed(4)
x, y, x_val, y_val = regression()


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.hidden, self.out = nn.Linear(8, 32), nn.Linear(32, 1)

    def forward(self, inputs):
        return torch.sigmoid(self.out(self.hidden(inputs).relu()))  # here


model = Net()
optimizer = torch.optim.Adam(model.parameters(), lr=0.005)
for _ in range(150):
    rows = torch.randint(len(x), (32,))
    loss = ((model(x[rows]) - y[rows]) ** 2).mean()  # here
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
model.eval()
with torch.no_grad():
    print("validation loss", F.mse_loss(model(x_val), y_val).item())
