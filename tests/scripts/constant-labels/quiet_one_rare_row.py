"""The only positive row falls between the steps whose labels are read."""

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)
x, y = torch.randn(80, 32, 16), torch.zeros(80, 32)
y[77, 0] = 1
model = nn.Linear(16, 1)
optimizer = torch.optim.SGD(model.parameters(), lr=2.0)
for inputs, labels in zip(x, y, strict=True):
    loss = F.binary_cross_entropy_with_logits(model(inputs)[:, 0], labels)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
