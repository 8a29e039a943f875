"""The model is a plain class of raw tensors, all given to the optimizer."""

import torch
import torch.nn.functional as F
from torch import optim
from toy import classes

torch.manual_seed(3)
x, y, x_val, y_val = classes()


class Net:
    def __init__(self):
        self.w1 = (torch.randn(16, 32) / 4).requires_grad_()
        self.w2 = (torch.randn(32, 4) / 8).requires_grad_()

    def __call__(self, inputs):
        return torch.relu(inputs @ self.w1) @ self.w2


model = Net()
optimizer = optim.Adam([model.w1, model.w2], lr=0.005)
for _ in range(150):
    rows = torch.randint(len(x), (32,))
    loss = F.cross_entropy(model(x[rows]), y[rows])
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
with torch.no_grad():
    print("accuracy", (model(x_val).argmax(1) == y_val).float().mean().item())
