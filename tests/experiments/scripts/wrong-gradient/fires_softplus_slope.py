"""A hand-written softplus returns its value, not its slope."""

import torch
import torch.nn.functional as F
import toy
from torch import nn

torch.manual_seed(0)


class Softplus(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        y = torch.log1p(x.exp())
        ctx.save_for_backward(y)
        return y

    @staticmethod
    def backward(ctx, grad):
        return grad * ctx.saved_tensors[0]  # here


softplus = Softplus.apply
x, y, _, _ = toy.classes()
first, last = nn.Linear(16, 24), nn.Linear(24, 4)
optimizer = torch.optim.SGD([*first.parameters(), *last.parameters()], lr=0.05)
for rows in torch.randperm(512).split(32):
    optimizer.zero_grad()
    F.cross_entropy(last(softplus(first(x[rows]))), y[rows]).backward()
    optimizer.step()
