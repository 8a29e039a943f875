"""The mean of a softmax is the same for every row."""

import torch
import toy
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

torch.manual_seed(0)


class Regressor(nn.Module):
    def __init__(self):
        super().__init__()
        self.body, self.out = nn.Linear(8, 64), nn.Linear(1, 1)

    def forward(self, x):
        return self.out(self.body(x).softmax(1).mean(1, keepdim=True))


model, criterion = Regressor(), nn.MSELoss()
optimizer = torch.optim.SGD(model.parameters(), lr=0.05)
loader = DataLoader(TensorDataset(*toy.regression(2048)[:2]), 32, shuffle=True)
for _ in range(3):
    for x, y in loader:
        model.zero_grad()
        criterion(model(x), y).backward()  # here
        optimizer.step()
