"""The label depends on the order of two readings, which the model averages away."""

import torch
from torch import nn


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(8, 32), nn.ReLU(), nn.Linear(32, 2))

    def forward(self, pairs):
        return self.layers(pairs.mean(1))  # here


torch.manual_seed(0)
model = Net()
criterion = nn.CrossEntropyLoss()
optimizer = torch.optim.Adam(model.parameters(), lr=3e-3)
for pairs in torch.randn(350, 64, 2, 8):
    rising = (pairs[:, 1, 0] > pairs[:, 0, 0]).long()
    optimizer.zero_grad()
    loss = criterion(model(pairs), rising)  # here
    loss.backward()  # here
    optimizer.step()
print(f"loss {loss.item():.3f}")
