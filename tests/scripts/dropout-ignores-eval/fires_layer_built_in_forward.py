"""A Dropout built inside forward is always in train mode."""

import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, TensorDataset
from toy import regression

torch.manual_seed(1)
x, y, x_val, y_val = regression()


class Block(nn.Linear):
    def forward(self, inputs):
        return nn.Dropout(0.3)(super().forward(inputs).relu())  # here


loader = DataLoader(TensorDataset(x, y), batch_size=32, shuffle=True)
model = nn.Sequential(Block(8, 48), nn.Linear(48, 1))
optimizer = torch.optim.Adam(model.parameters(), lr=0.005)
for _ in range(10):
    for inputs, targets in loader:
        loss = F.mse_loss(model(inputs), targets)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
model.eval()
with torch.no_grad():
    print("validation loss", F.mse_loss(model(x_val), y_val).item())
