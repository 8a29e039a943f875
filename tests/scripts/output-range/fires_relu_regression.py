"""A final ReLU cannot reach the negative half of the targets."""

import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, TensorDataset
from toy import regression

torch.manual_seed(1)
x, y, x_val, y_val = regression()
loader = DataLoader(TensorDataset(x, y), batch_size=32, shuffle=True)
model = nn.Sequential(nn.Linear(8, 32), nn.ReLU(), nn.Linear(32, 1), nn.ReLU())  # here
nn.init.constant_(model[2].bias, 0.3)
criterion = nn.MSELoss()
optimizer = torch.optim.Adam(model.parameters(), lr=0.005)
for _ in range(10):
    for inputs, targets in loader:
        loss = criterion(model(inputs), targets)  # here
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
model.eval()
with torch.no_grad():
    print("validation loss", F.mse_loss(model(x_val), y_val).item())
