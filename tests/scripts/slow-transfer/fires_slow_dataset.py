"""Every row waits on slow storage in the training process, so the model is mostly idle."""

import time

import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, Dataset
from toy import classes


class Remote(Dataset):
    def __init__(self):
        self.x, self.y, _, _ = classes(n=320)

    def __len__(self):
        return len(self.x)

    def __getitem__(self, index):
        time.sleep(0.0006)  # here
        return self.x[index], self.y[index]


torch.manual_seed(0)
loader = DataLoader(Remote(), batch_size=16, shuffle=True)  # here
model = nn.Sequential(nn.Linear(16, 32), nn.ReLU(), nn.Linear(32, 4))
optimizer = torch.optim.Adam(model.parameters(), lr=5e-3)
for _ in range(5):
    for inputs, labels in loader:  # here
        optimizer.zero_grad()
        loss = F.cross_entropy(model(inputs), labels)
        loss.backward()
        optimizer.step()
print(f"loss {loss.item():.3f}")
