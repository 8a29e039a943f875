"""A softmax written by hand feeds cross_entropy."""

import torch
from torch import optim
from torch.nn.functional import cross_entropy as xent
from toy import classes

torch.manual_seed(1)
x, y, x_val, y_val = classes()
w1 = (torch.randn(16, 32) / 4).requires_grad_()
w2 = (torch.randn(32, 4) / 8).requires_grad_()
optimizer = optim.SGD([w1, w2], lr=0.1, momentum=0.9)


def predict(inputs):
    counts = (torch.relu(inputs @ w1) @ w2).exp()
    return counts / counts.sum(dim=1, keepdim=True)  # here


for _ in range(120):
    rows = torch.randint(len(x), (32,))
    loss = xent(predict(x[rows]), y[rows])  # here
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
with torch.no_grad():
    print("accuracy", (predict(x_val).argmax(1) == y_val).float().mean().item())
