"""A fixed matrix is not a buffer, so .to() leaves it in float32 and forward raises."""

import torch
import torch.nn.functional as F
from torch import nn
from toy import regression

torch.manual_seed(2)
x, y, x_val, y_val = regression()


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.rotation = torch.linalg.qr(torch.randn(8, 8)).Q  # here
        self.body = nn.Sequential(nn.Linear(8, 32), nn.ReLU(), nn.Linear(32, 1))

    def forward(self, inputs):
        return self.body(inputs @ self.rotation)  # here


model = Net().to(torch.float64)  # here
x, y, x_val, y_val = x.double(), y.double(), x_val.double(), y_val.double()
optimizer = torch.optim.Adam(model.parameters(), lr=0.005)
for _ in range(120):
    rows = torch.randint(len(x), (32,))
    loss = F.mse_loss(model(x[rows]), y[rows])
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
model.eval()
with torch.no_grad():
    print("validation loss", F.mse_loss(model(x_val), y_val).item())
