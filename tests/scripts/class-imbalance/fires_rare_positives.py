"""Two rows in a hundred are positive and nothing makes up for it, so none is ever predicted."""

import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

torch.manual_seed(0)
y = (torch.rand(6000, 1) < 0.02).float()
x = torch.randn(6000, 6) + 0.5 * y
loader = DataLoader(TensorDataset(x[:4800], y[:4800]), batch_size=96, shuffle=True)  # here
model = nn.Sequential(nn.Linear(6, 16), nn.ReLU(), nn.Linear(16, 1))
criterion = nn.BCEWithLogitsLoss()  # here
optimizer = torch.optim.Adam(model.parameters(), lr=1e-2)
for _ in range(3):
    for inputs, labels in loader:
        optimizer.zero_grad()
        loss = criterion(model(inputs), labels)  # here
        loss.backward()
        optimizer.step()
model.eval()
with torch.no_grad():
    print(f"recall {(model(x[4800:])[y[4800:] == 1] > 0).float().mean():.2f}")
