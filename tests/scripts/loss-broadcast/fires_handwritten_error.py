"""A hand-written error subtracts (N, 1) targets from (N,) predictions."""

import torch
from torch import optim
from toy import regression

torch.manual_seed(1)
x, y, x_val, y_val = regression()
w1 = (torch.randn(8, 32) / 8**0.5).requires_grad_()
w2 = (torch.randn(32) / 32**0.5).requires_grad_()
optimizer = optim.SGD([w1, w2], lr=0.05)
for _ in range(150):
    rows = torch.randint(len(x), (32,))
    prediction = torch.relu(x[rows] @ w1) @ w2
    error = prediction - y[rows]  # here
    loss = error.abs().mean()  # here
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
with torch.no_grad():
    print("validation loss", (torch.relu(x_val @ w1) @ w2 - y_val[:, 0]).square().mean().item())
