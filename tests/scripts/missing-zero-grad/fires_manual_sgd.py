"""Hand-written SGD on raw tensors never clears their gradients."""

import torch
from toy import regression

torch.manual_seed(1)
x, y, x_val, y_val = regression()
w1 = (torch.randn(8, 32) / 8**0.5).requires_grad_()
w2 = (torch.randn(32, 1) / 32**0.5).requires_grad_()
for _ in range(150):
    rows = torch.randint(len(x), (32,))
    loss = ((torch.relu(x[rows] @ w1) @ w2 - y[rows]) ** 2).mean()
    loss.backward()  # here
    with torch.no_grad():
        for w in (w1, w2):
            w -= 0.02 * w.grad  # here
with torch.no_grad():
    print("validation loss", ((torch.relu(x_val @ w1) @ w2 - y_val) ** 2).mean().item())
