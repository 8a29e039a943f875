"""BCE targets are grey levels between 0 and 1."""

import torch
from torch import nn, optim
from toy import images

torch.manual_seed(2)
x, y, x_val, y_val = images()
grey, grey_val = torch.sigmoid(3 * x).flatten(1), torch.sigmoid(3 * x_val).flatten(1)
model = nn.Sequential(nn.Linear(64, 48), nn.Tanh(), nn.Linear(48, 64))
criterion = nn.BCEWithLogitsLoss()
optimizer = optim.Adam(model.parameters(), lr=0.01)
for _ in range(10):
    for rows in torch.randperm(len(x)).split(32):
        loss = criterion(model(2 * grey[rows] - 1), grey[rows])
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
model.eval()
with torch.no_grad():
    print("validation loss", criterion(model(2 * grey_val - 1), grey_val).item())
