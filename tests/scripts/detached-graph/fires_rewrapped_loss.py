"""Two loss terms are gathered with torch.tensor, which copies their values only."""

import torch
from torch import optim
from toy import regression

torch.manual_seed(2)
x, y, x_val, y_val = regression()
w1 = (torch.randn(8, 32) / 8**0.5).requires_grad_()
w2 = (torch.randn(32, 1) / 32**0.5).requires_grad_()
optimizer = optim.Adam([w1, w2], lr=0.01)
for _ in range(120):
    rows = torch.randint(len(x), (32,))
    error = torch.relu(x[rows] @ w1) @ w2 - y[rows]
    terms = [error.square().mean(), error.abs().mean()]
    loss = torch.tensor(terms, requires_grad=True).sum()  # here
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
with torch.no_grad():
    print("validation loss", (torch.relu(x_val @ w1) @ w2 - y_val).square().mean().item())
