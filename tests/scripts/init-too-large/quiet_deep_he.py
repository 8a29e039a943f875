"""He init is larger than the default and holds the signal steady through ten ReLU layers."""

import torch
import torch.nn.functional as F
from torch import nn
from toy import classes

torch.manual_seed(0)
x, y, _, _ = classes(features=32)
layers = [nn.Linear(32, 32) for _ in range(10)]
for layer in layers:
    nn.init.kaiming_normal_(layer.weight, nonlinearity="relu")
    nn.init.zeros_(layer.bias)
model = nn.Sequential(*(nn.Sequential(layer, nn.ReLU()) for layer in layers), nn.Linear(32, 4))
optimizer = torch.optim.Adam(model.parameters(), lr=2e-3)
for rows in torch.randint(len(x), (130, 64)):
    optimizer.zero_grad()
    loss = F.cross_entropy(model(x[rows]), y[rows])
    loss.backward()
    optimizer.step()
print(f"loss {loss.item():.3f}")
