"""The logits start near 0.5, so the missing sigmoid raises only once they spread out."""

import torch
from torch import optim
from torch.nn.functional import binary_cross_entropy as bce
from toy import binary

torch.manual_seed(1)
x, y, x_val, y_val = binary()
w = torch.zeros(16, requires_grad=True)
b = torch.tensor(0.5, requires_grad=True)
optimizer = optim.Adam([w, b], lr=0.005)
for _ in range(150):
    rows = torch.randint(len(x), (32,))
    score = x[rows] @ w + b  # here
    loss = bce(score, y[rows])  # here
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
with torch.no_grad():
    print("accuracy", ((x_val @ w + b > 0.5) == y_val).float().mean().item())
