"""Weights drawn with a standard deviation of 0.01 shrink the signal to nothing in eight layers."""

import torch
from torch import nn

torch.manual_seed(0)
x = torch.randn(1024, 32)
y = x[:, :4].argmax(1)
layers = []
for _ in range(8):
    layer = nn.Linear(32, 32)  # here
    nn.init.normal_(layer.weight, std=0.01)  # here
    nn.init.zeros_(layer.bias)
    layers += [layer, nn.ReLU()]
model = nn.Sequential(*layers, nn.Linear(32, 4))  # here
optimizer = torch.optim.SGD(model.parameters(), lr=0.02, momentum=0.9)
criterion = nn.CrossEntropyLoss()
for _ in range(150):
    rows = torch.randint(len(x), (64,))
    optimizer.zero_grad()
    loss = criterion(model(x[rows]), y[rows])
    loss.backward()
    optimizer.step()
print(f"loss {loss.item():.3f}")
