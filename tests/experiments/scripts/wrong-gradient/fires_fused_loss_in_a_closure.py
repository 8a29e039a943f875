"""A fused squared error forgets the factor of 2, under an optimizer with a closure."""

import torch
import toy
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

torch.manual_seed(0)


class SquaredError(torch.autograd.Function):
    @staticmethod
    def forward(prediction, target):
        return (prediction - target).square().mean()

    @staticmethod
    def setup_context(ctx, inputs, output):
        ctx.save_for_backward(*inputs)

    @staticmethod
    def backward(ctx, grad):
        prediction, target = ctx.saved_tensors
        return grad * (prediction - target) / prediction.numel(), None  # here


model = nn.Sequential(nn.Linear(8, 16), nn.Tanh(), nn.Linear(16, 1))
optimizer = torch.optim.Adam(model.parameters(), lr=1e-2)
for x, y in DataLoader(TensorDataset(*toy.regression()[:2]), 64):

    def closure(x=x, y=y):
        optimizer.zero_grad()
        loss = SquaredError.apply(model(x), y)
        loss.backward()
        return loss

    optimizer.step(closure)
