"""BCEWithLogitsLoss is given labels of -1 and +1."""

import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset
from toy import binary

torch.manual_seed(2)
x, y, x_val, y_val = binary()
y = 2 * y - 1  # here
loader = DataLoader(TensorDataset(x, y), batch_size=32, shuffle=True)
model = nn.Sequential(nn.Linear(16, 32), nn.ReLU(), nn.Linear(32, 1))
criterion = nn.BCEWithLogitsLoss()
optimizer = torch.optim.Adam(model.parameters(), lr=0.005)
for _ in range(8):
    for inputs, labels in loader:
        loss = criterion(model(inputs).squeeze(1), labels)  # here
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
print("training loss", loss.item())
model.eval()
with torch.no_grad():
    print("accuracy", ((model(x_val).squeeze(1) > 0) == y_val).float().mean().item())
