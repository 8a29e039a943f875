"""Functional dropout is kept on in eval mode to sample the same rows many times."""

import torch
import torch.nn.functional as F
from torch import nn
from toy import regression

torch.manual_seed(3)
x, y, x_val, y_val = regression()


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.hidden, self.out = nn.Linear(8, 64), nn.Linear(64, 1)

    def forward(self, inputs, sample=False):
        return self.out(F.dropout(self.hidden(inputs).relu(), 0.1, self.training or sample))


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
    samples = torch.stack([model(x_val, sample=True) for _ in range(20)])
print("validation loss", F.mse_loss(samples.mean(0), y_val).item())
print("uncertainty", samples.std(0).mean().item())
