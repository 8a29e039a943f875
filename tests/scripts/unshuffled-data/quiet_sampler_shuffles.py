"""The rows are sorted and the loader says shuffle=False, but its sampler draws them at random."""

import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, SubsetRandomSampler, TensorDataset
from toy import classes

torch.manual_seed(0)
x, y, _, _ = classes()
sampler = SubsetRandomSampler(range(len(x)))
loader = DataLoader(
    TensorDataset(x[y.argsort()], y.sort().values), 32, shuffle=False, sampler=sampler
)
model = nn.Sequential(nn.Linear(16, 32), nn.ReLU(), nn.Linear(32, 4))
optimizer = torch.optim.SGD(model.parameters(), lr=0.05, momentum=0.9)
for _ in range(8):
    for inputs, labels in loader:
        loss = F.cross_entropy(model(inputs), labels)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
print(f"loss {loss.item():.3f}")
