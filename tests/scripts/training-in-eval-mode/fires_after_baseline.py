"""A baseline score leaves the model in eval mode, so BatchNorm never sees a batch."""

import torch
from torch import nn, optim
from toy import regression

torch.manual_seed(4)
x, y, x_val, y_val = regression()
net = nn.Sequential(nn.Linear(8, 32), nn.BatchNorm1d(32), nn.ReLU(), nn.Linear(32, 1))
optimizer = optim.SGD(net.parameters(), lr=0.05)


@torch.no_grad()
def score():
    net.train(False)  # here
    return ((net(x_val) - y_val) ** 2).mean().item()


print("before", score())  # here
for _ in range(150):
    rows = torch.randint(len(x), (32,))
    loss = ((net(x[rows]) - y[rows]) ** 2).mean()  # here
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
print("after", score())
